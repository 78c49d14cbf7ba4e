"""A grid whose header is known, and the search for that header."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fbp_jax.core.errors import FbpError
from fbp_jax.data.readers import names
from fbp_jax.data.readers.cells import fold, has_image_suffix, is_number, some
from fbp_jax.data.readers.finder import Finder
from fbp_jax.data.readers.grid import Grid
from fbp_jax.data.readers.options import ReadOptions, flag, items
from fbp_jax.data.readers.scales import as_ratings

HEAD = 50  # rows in which the header is looked for


class NotRatingsError(FbpError):
    """The grid names no images, so another sheet may be the one that is meant."""


@dataclass
class Table:
    """Named columns over the rows of data. The readers narrow `body`, and say why in `notes`."""

    body: Grid
    names: list[str]  # "column 3" where the file has no name
    options: ReadOptions
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.rating = as_ratings(self.body.text, self.body.number, self.options)
        self.roles = [names.role(name) for name in self.names]
        ignored = {c for name in items(self.options.ignore_columns) for c in self.require("ignore_columns", name)}
        self.columns = [c for c in np.flatnonzero(self.body.cells.any(0)).tolist() if c not in ignored]

    def quote(self, columns: Sequence[int], most: int = 8) -> str:
        return some((self.names[column] for column in columns), most)

    def is_unnamed(self, column: int) -> bool:
        return self.names[column] == f"column {column + 1}"

    def named(self, wanted: str) -> list[int]:
        """The columns of this name: exactly, or else whatever the case and punctuation."""
        for spelling in (fold, names.words):
            if found := [c for c, name in enumerate(self.names) if spelling(name) == spelling(wanted)]:
                return found
        return []

    def require(self, option: str, wanted: str) -> list[int]:
        if found := self.named(wanted):
            return found
        raise FbpError(f"{flag(option)}: {self.body.source} has no column {wanted!r}. It has {some(self.names, 30)}.")

    def given(self, role: str) -> int | None:
        """The column that the user's flag names for a role."""
        wanted = getattr(self.options, f"{role}_column")
        return self.require(f"{role}_column", wanted)[0] if wanted else None

    def ratings(self, columns: Sequence[int]) -> np.ndarray:
        """[R, columns] ratings, BLANK or UNREADABLE."""
        return self.rating[self.body.cells[:, columns]]

    def checked_ratings(self, columns: Sequence[int]) -> np.ndarray:
        """[R, columns] ratings or BLANK. Any other cell is an error."""
        values = self.ratings(columns)
        if not (bad := np.isinf(values)).any():
            return values
        row, column = np.argwhere(bad)[0]
        found = self.body.text[np.unique(self.body.cells[:, columns][bad])]
        found = list({fold(text): text for text in found}.values())
        cell = self.body.row(row)[columns[column]]
        where = f"{self.body.at(row)}, column {self.names[columns[column]]!r}: {cell[:60]!r}"
        if self.options.order:
            raise FbpError(f"{where} is not in --order. Add {some(found)} there, or to --missing.")
        if bad.sum() > np.isfinite(values).sum():
            raise FbpError(
                f"{where} is not a number. If the ratings are the words {some(found, 12)}, give them lowest "
                "first, as in --order low,mid,high. If they are in another column, see --rating-column."
            )
        raise FbpError(f"{where} is not a number. Correct it, or name it in --missing if it means no rating.")

    def drop(self, rows: np.ndarray, what: str) -> None:
        if rows.any():
            lines = self.body.lines[rows].tolist()
            shown = ", ".join(map(str, lines[:8])) + (" and more" if len(lines) > 8 else "")
            self.notes.append(f"Skipped {what}: line {shown}.")
            self.body = self.body.take(~rows)
        if not len(self.body):
            raise NotRatingsError(f"{self.body.source} has no rows of ratings under its header.")

    def summary_rows(self, labels: Sequence[str]) -> np.ndarray:
        """[R] the rows, at the end, that these labels mark as totals or means."""
        rows = np.zeros(len(self.body), bool)
        tail: list[str] = []
        for label in reversed(labels):
            if not (names.is_summary(label) or names.words(label) in (*names.SHORT_SUMMARIES, "n")):
                break
            tail.append(label)
        while tail and names.words(tail[-1]) in names.SHORT_SUMMARIES and len(tail) == 1:
            tail.pop()  # On its own, Max is a rater.
        rows[len(rows) - len(tail) :] = True
        return rows

    def note_unused(self, used: Sequence[int | None]) -> None:
        if unused := sorted(set(self.columns) - set(used)):
            self.notes.append(f"Columns not used: {self.quote(unused, 12)}.")


def under_header(grid: Grid, header: int, start: int, options: ReadOptions) -> Table:
    """The table whose names are in row `header` (-1 for none) and whose data begin in row `start`."""
    body = grid.take(slice(start, None))
    if not len(body):
        raise NotRatingsError(f"{grid.source} has no rows of ratings under its header.")
    titles = grid.row(header) if header >= 0 else [""] * grid.cells.shape[1]
    if header > 0:  # The same raters under two traits are told apart by the row above.
        counts, above = Counter(titles), spread(grid.row(header - 1))
        titles = [f"{top} {t}".strip() if t and counts[t] > 1 else t for top, t in zip(above, titles, strict=True)]
    _check_widths(body, int(grid.widths[header] if header >= 0 else np.bincount(body.widths).argmax()))
    table = Table(body, [title or f"column {c + 1}" for c, title in enumerate(titles)], options)
    if header > 0 or (header < 0 < start):
        table.notes.append(f"The table starts on line {grid.lines[header if header > 0 else start]}.")
    repeated = (body.cells == grid.cells[header]).all(1) & (header >= 0)
    table.drop(repeated, "the header, where it comes again")
    return table


def spread(row: list[str]) -> list[str]:
    """A header row with each text carried over the empty cells to its right."""
    last = ""
    return [last := cell or last for cell in row]


def _check_widths(body: Grid, width: int) -> None:
    """A row that is too long has shifted cells, most often from a decimal comma between commas."""
    extra = body.widths > width
    shifted = body.cells[:, width:].any(1) | (
        extra & (body.widths > np.bincount(body.widths).argmax()) & body.cells[:, width - 1].astype(bool)
    )
    if shifted.any():
        row = int(shifted.argmax())
        raise FbpError(
            f"{body.at(row)} has {body.widths[row]} cells where the table has {width} columns. Give every "
            "column a name, and put quotes around cells that hold the separator, as a decimal comma may."
        )


def named_header(grid: Grid, options: ReadOptions) -> int | None:
    """The row with the most familiar column names, above the first row that names an image file."""
    given = {names.words(name) for name in (options.image_column, options.rating_column) if name}
    best, found = (0, 0), None
    fewest = max(1, np.median((grid.cells[:HEAD] > 0).sum(1)) / 2)  # Narrower rows are titles and export details.
    for row in range(min(HEAD, len(grid))):
        cells = [cell for cell in grid.row(row) if cell]
        if any(map(has_image_suffix, cells)):
            break
        roles = {"image" if names.words(cell) in given else names.role(cell) for cell in cells} - {""}
        merit = (len(roles) + ("image" in roles), len(cells))
        if roles & {"image", "maybe image", "rater", "rating"} and len(cells) > fewest and merit > best:
            best, found = merit, row
    return found


def find_table(grid: Grid, finder: Finder, options: ReadOptions) -> Table:
    """A table with the images down a column, under a header or none."""
    header, first = named_header(grid, options), _first_data_row(grid, finder)
    if header is not None and (first is None or header <= first):
        return under_header(grid, header, header + 1, options)
    if first is None:
        header = int((grid.cells[:HEAD] > 0).sum(1).argmax())
        return under_header(grid, header, header + 1, options)
    # Unfamiliar names: the row above the data is their header if it has no gap over them, bar the first.
    above = first > 0 and (grid.cells[first - 1] > 0).sum() >= max(2, (grid.cells[first] > 0).sum() - 1)
    titled = above and not (grid.widths[first - 1] > grid.widths[first] == 2)
    unlabelled_index = first > 0 and not grid.cells[first - 1, 0] and grid.cells[first - 1, 1:].all()
    return under_header(grid, first - 1 if titled or unlabelled_index else -1, first, options)


def _first_data_row(grid: Grid, finder: Finder) -> int | None:
    head = [grid.row(row) for row in range(min(HEAD, len(grid)))]
    for row, cells in enumerate(head):
        if any(map(has_image_suffix, cells)) and sum(map(bool, cells)) > 1:
            return row
    # Without extensions, data start where an image is found, or earlier if rows there are of the same make.
    found = (r for r, cells in enumerate(head) if any(finder.find(cell) for cell in cells[:1] if cell))
    if (first := next(found, None)) is None:
        return None
    makes = [[re.sub(r"[\d.,]+", "#", cell) if is_number(cell) else bool(cell) for cell in row] for row in head]
    while first and makes[first - 1] == makes[first] and "#" in makes[first] and not names.role(head[first - 1][0]):
        first -= 1
    return first
