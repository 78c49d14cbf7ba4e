"""Where a grid's header is, below any title and above the data."""

import dataclasses
import re

import numpy as np

from fbp_jax.core.errors import FbpError
from fbp_jax.data.ratings.cells import has_image_suffix, is_number, number
from fbp_jax.data.ratings.finder import FILE_IN_TEXT, Finder, is_file_name
from fbp_jax.data.ratings.grid import Grid
from fbp_jax.data.ratings.headings import role

HEAD = 50  # rows in which the header is looked for


def image_in(heading: str, finder: Finder) -> str:
    """The image that a heading such as `How attractive? [face01]` or `face01_trust` names, or ""."""
    if not heading or is_number(heading) or role(heading):
        return ""
    brackets, files = re.findall(r"[\[(]([^\[\]()]+)[\])]", heading), FILE_IN_TEXT.findall(heading)
    whole = [] if re.search(r"[/\[?<]", heading) else [heading]
    tokens = [token.strip("?.,:;\"'") for token in heading.split() if not token.isalpha()]
    cuts = [p for cut in re.finditer("[_.-]", heading[:80]) for p in (heading[: cut.start()], heading[cut.end() :])]
    parts = (*whole, *brackets, *re.split(r" - |: |\? |\n", heading), *files, *tokens, *sorted(cuts, key=len)[::-1])
    for part in map(str.strip, parts):
        if (part in brackets or not is_number(part)) and "[" not in part and finder.matches(part):
            return part
    return next(filter(has_image_suffix, [*brackets, *files[-1:]]), "")


def with_header(grid: Grid, finder: Finder) -> Grid:
    """The rows of data, with their headings."""
    header, empty = _header_row(grid, finder), [""] * grid.cells.shape[1]
    start = int((np.count_nonzero(grid.cells[:HEAD], axis=1) > 1).argmax()) if header is None else header + 1
    if not len(body := grid.take(slice(start, None))):
        return body
    _check_widths(body, int(np.bincount(body.widths).argmax() if header is None else grid.widths[header]))
    titles, above = empty if header is None else grid.row(header), empty
    if header and grid.lines[header - 1] == grid.lines[header] - 1 and grid.cells[header - 1, 1:].any():
        above = grid.row(header - 1)
    headings = [title or top or f"column {c + 1}" for c, (title, top) in enumerate(zip(titles, above, strict=True))]
    skipped = start - (header is not None) - any(above)
    notes = (f"Left out {skipped} of the rows of {grid.source}, above its table.",) if skipped else ()
    return dataclasses.replace(body, headings=tuple(headings), above=tuple(above), notes=notes)


def _header_row(grid: Grid, finder: Finder) -> int | None:
    """Of the rows above a column of images: the one that names most images, or else the fullest row of words."""
    head, filled = grid.text[grid.cells[:HEAD]], np.count_nonzero(grid.cells[:HEAD], axis=1)
    names = set(filter(is_file_name, head.flat))
    names = names or {cell for cell in set(head.flat) if not (is_number(cell) or role(cell)) and finder.matches(cell)}
    # Columns of images: those in which the names mean more than one file.
    down = [column for column in head.T if len({(*finder.matches(c), c)[0] for c in names.intersection(column)}) > 1]
    first = min((row for column in down for row, cell in enumerate(column) if cell in names), default=len(head))
    has_files, merits = any(is_file_name(column[first]) for column in down), {}
    for row, cells in enumerate(head[:first]):
        numbers, roles = [number(cell) for cell in cells if is_number(cell)], set(map(role, cells)) - {""}
        numbered = set(np.diff(numbers)) in ({1}, {-1}) or len(set(numbers)) == len(numbers) > 11
        images = 0 if down else len({image_in(cell, finder) for cell in cells} - {""})
        plausible = images > 1 or not numbers or bool(roles) or (numbered and len(numbers) < len(cells))
        if (plausible or has_files) and filled[row] + (not cells[0]) > max(1, np.median(filled[row:]) / 2):
            touches_next = grid.lines[row] + 1 in grid.lines[row : row + 2]
            merits[row] = (max(images, 1), plausible, filled[row], touches_next, len(roles))
    header = max(merits, key=merits.__getitem__, default=None)
    if header is not None and header + 1 in merits and header + 2 == first:  # The lower of two rows fills gaps.
        return header + int(((head[header] == "") & (head[header + 1] != "")).any())
    return header


def _check_widths(body: Grid, width: int) -> None:
    """A row that is too long has shifted cells, most often from a decimal comma between commas."""
    longer = body.widths > max(width, np.bincount(body.widths).argmax())
    if (shifted := body.cells[:, width:].any(1) | (longer & (body.cells[:, width - 1] > 0))).any():
        row = shifted.argmax()
        raise FbpError(
            f"{body.source}, line {body.lines[row]} has {body.widths[row]} cells where the table has {width} columns. "
            "Give every column a name, and put quotes around cells that hold the separator, as a decimal comma may."
        )
