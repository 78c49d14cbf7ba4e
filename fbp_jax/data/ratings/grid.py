"""A text file or a sheet as a matrix of cells. R counts rows, C columns and W distinct texts."""

import dataclasses
import itertools
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook

from fbp_jax.core.dataset import factorise
from fbp_jax.core.errors import FbpError
from fbp_jax.data.ratings.cells import fold, has_image_suffix, some, spell
from fbp_jax.data.ratings.text import text_rows
from fbp_jax.settings.reading import items

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
ORIGIN = "table"  # the column that `stack` adds: each row's file or sheet
_MOST_CELLS = 200_000_000
_NOT_TABLES = {".mat": "a binary MATLAB file", ".json": "JSON"} | dict.fromkeys((".zip", ".gz", ".7z"), "an archive")


@dataclass(frozen=True)
class Grid:
    """Cells point into a list of distinct texts, so each text is stored once. Empty rows are gone."""

    source: str  # for messages
    name: str  # the file's stem, or the sheet's name; "" for a stack
    text: np.ndarray  # [W] str objects; 0 is the empty cell
    cells: np.ndarray  # [R, C] int
    lines: np.ndarray  # [R] where each row stands in the file
    widths: np.ndarray  # [R] cells in each row as written, empty ones included
    headings: tuple[str, ...] = ()  # [C] once the header is known; "column 3" where it has a gap
    above: tuple[str, ...] = ()  # [C] the upper row of a header of two rows
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.cells)

    def row(self, row: int) -> list[str]:
        return self.text[self.cells[row]].tolist()

    def take(self, rows: np.ndarray | slice) -> Self:
        return dataclasses.replace(self, cells=self.cells[rows], lines=self.lines[rows], widths=self.widths[rows])


def read_grids(path: Path, sheets: str = "") -> tuple[list[Grid], list[str]]:
    """A text file's grid, or those of a workbook's chosen sheets; and the names of the sheets not chosen."""
    if kind := "an image" if has_image_suffix(path.name) else _NOT_TABLES.get(path.suffix.lower()):
        raise FbpError(f"{path} is {kind}. Give a CSV, TSV or text table, a workbook, or an unpacked folder.")
    if path.suffix.lower() not in WORKBOOKS:
        if sheets:
            raise FbpError(f"{path} is not a workbook. Leave out --sheet.")
        return [_grid(str(path), path.stem, text_rows(path))], []
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            grids, chosen = [], _chosen_sheets(path, workbook.sheet_names, sheets)
            for name in chosen:
                can_merge = path.suffix.lower() != ".ods"
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=can_merge)
                rows = sheet.to_python(skip_empty_area=False)
                for (top, left), (bottom, _) in (can_merge and sheet.merged_cell_ranges) or ():
                    for row in rows[top + 1 : bottom + 1]:
                        row[left : left + 1] = rows[top][left : left + 1]
                grids.append(_grid(f"{path}, sheet {name!r}", name, enumerate(rows, 1)))
            return grids, [name for name in workbook.sheet_names if name not in chosen]
    except CalamineError as error:
        raise FbpError(f"{path} cannot be read as a workbook ({error}). Save it again as .xlsx.") from None


def _chosen_sheets(path: Path, names: list[str], option: str) -> list[str]:
    if not option or (option == "all" and option not in names):
        return names
    spelled = {str(place): name for place, name in enumerate(names, 1)} | {fold(name): name for name in names}
    wanted = [option] if fold(option) in spelled else items(option)
    if unknown := [name for name in wanted if fold(name) not in spelled]:
        raise FbpError(f"{path} has no sheet {some(unknown)}. Give --sheet all, or some of {some(names, 200)}.")
    return [spelled[fold(name)] for name in wanted]


def _grid(source: str, name: str, rows: Iterable[tuple[int, Sequence[Any]]]) -> Grid:
    places: dict[Any, int] = defaultdict(itertools.count(1).__next__, {"": 0})
    flat, lines, lengths = array("i"), array("i"), array("i")
    for line, row in rows:
        flat.extend(map(places.__getitem__, row))
        lines.append(line)
        lengths.append(len(row))
    text, same = np.fromiter(places, object, len(places)), np.arange(len(places), dtype=np.int32)
    for place, cell in enumerate(text):  # Cells that differ only in their type or padding become one.
        if (clean := spell(cell) if isinstance(cell, int | float) else str(cell).strip("\0\ufeff").strip()) != cell:
            text[place], same[place] = clean, places.setdefault(clean, place)
    places.clear()
    widths, width = np.asarray(lengths), max(lengths, default=0)
    if len(widths) * width > _MOST_CELLS:
        raise FbpError(f"{source} has over {_MOST_CELLS:,} cells. Write it with one row a vote.")
    cells = np.zeros((len(widths), width), np.int32)
    cells[np.arange(width) < widths[:, None]] = same[flat]
    return Grid(source, name, text, cells, np.asarray(lines), widths).take(np.flatnonzero(cells.any(1)))


def stack(grids: list[Grid]) -> Grid:
    """One grid of several, matched by heading, with a last column that says where each row came from."""
    names = [grid.name for grid in grids] if len({g.name for g in grids}) == len(grids) else [g.source for g in grids]
    text, codes = factorise(itertools.chain(*(grid.text for grid in grids), names))
    # A heading that comes again within a table is another column.
    keys = [[(fold(h), grid.headings[:c].count(h)) for c, h in enumerate(grid.headings)] for grid in grids]
    column = {key: place for place, key in enumerate(dict.fromkeys(itertools.chain(*keys)))}
    cells, start = [np.zeros((len(grid), len(column) + 1), np.int32) for grid in grids], 0
    header = np.array([[ORIGIN], [""]], object).repeat(len(column) + 1, 1)
    for grid, own, block, origin in zip(grids, keys, cells, codes[-len(grids) :], strict=True):
        places = [column[key] for key in own]
        block[:, places], block[:, -1] = codes[start + grid.cells], origin
        header[:, places], start = (grid.headings, grid.above), start + len(grid.text)
    lines, notes = np.concatenate([grid.lines for grid in grids]), sum((grid.notes for grid in grids), ())
    source = f"{len(grids)} tables ({some(names, 4)})"
    return Grid(source, "", text, np.concatenate(cells), lines, lines * 0, tuple(header[0]), tuple(header[1]), notes)
