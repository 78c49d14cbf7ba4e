"""A text file or a sheet as a matrix of cells. R counts rows, C columns and W distinct texts."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook

from fbp_jax.core.errors import FbpError
from fbp_jax.data.readers.cells import factorise, fold, number, some, spell
from fbp_jax.data.readers.text import text_rows

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
MOST_CELLS = 200_000_000


@dataclass(frozen=True)
class Grid:
    """Cells point into a list of distinct texts, so each text is parsed once. Empty rows are gone."""

    source: str  # for messages
    text: np.ndarray  # [W] str objects; 0 is the empty cell
    number: np.ndarray  # [W] float, BLANK or UNREADABLE
    cells: np.ndarray  # [R, C] int
    lines: np.ndarray  # [R] where each row stands in the file
    widths: np.ndarray  # [R] cells in each row as written, empty ones included

    def __len__(self) -> int:
        return len(self.cells)

    def row(self, row: int) -> list[str]:
        return self.text[self.cells[row]].tolist()

    def column(self, column: int) -> np.ndarray:
        return self.text[self.cells[:, column]]

    def take(self, rows: np.ndarray | slice) -> Self:
        return dataclasses.replace(self, cells=self.cells[rows], lines=self.lines[rows], widths=self.widths[rows])

    def at(self, row: int) -> str:
        return f"{self.source}, line {self.lines[row]}"


def read_grids(path: Path, sheet: str = "") -> Iterator[Grid]:
    """The file's grid, or one for each sheet that may be meant."""
    if path.suffix.lower() not in WORKBOOKS:
        if sheet:
            raise FbpError(f"{path} is not a workbook. Leave out --sheet.")
        yield _grid(str(path), text_rows(path))
        return
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            for name in _sheets(path, workbook.sheet_names, sheet):
                found = workbook.get_sheet_by_name(name, load_merged_cells=path.suffix.lower() != ".ods")
                rows = found.to_python(skip_empty_area=False)
                for (top, left), (bottom, _) in found.merged_cell_ranges or ():
                    for row in rows[top + 1 : bottom + 1]:
                        row[left : left + 1] = rows[top][left : left + 1]
                yield _grid(f"{path}, sheet {name!r}", enumerate(rows, 1))
    except CalamineError as error:
        raise FbpError(f"{path} cannot be read as a workbook ({error}). Save it again as .xlsx.") from None


def _sheets(path: Path, names: list[str], wanted: str) -> list[str]:
    if not wanted:  # SCUT-FBP5500's workbook repeats its first sheet, by group, in four more.
        return names[:1] if fold(names[0]) in ("all", "all_images") else names
    if found := [name for name in names if fold(name) == fold(wanted)]:
        return found
    raise FbpError(f"{path} has no sheet {wanted!r}. Give --sheet one of {some(names, 30)}.")


def _grid(source: str, rows: Iterable[tuple[int, Sequence[Any]]]) -> Grid:
    places: dict[Any, int] = defaultdict(itertools.count(1).__next__, {"": 0})
    flat: list[int] = []
    lines, lengths = [], []
    for line, row in rows:
        flat.extend(map(places.__getitem__, row))
        lines.append(line)
        lengths.append(len(row))
    widths, width = np.array(lengths, int), max(lengths, default=0)
    if len(widths) * width > MOST_CELLS:
        raise FbpError(f"{source} has over {MOST_CELLS:,} cells. Write it with one row a vote.")
    texts, codes = factorise(spell(cell) if isinstance(cell, int | float) else str(cell).strip() for cell in places)
    cells = np.zeros((len(widths), width), np.int32)
    cells[np.arange(width) < widths[:, None]] = codes[np.array(flat, np.int32)]
    numbers = np.fromiter(map(number, texts), float)
    return Grid(source, np.array(texts, object), numbers, cells, np.array(lines), widths).take(
        np.flatnonzero(cells.any(1))
    )
