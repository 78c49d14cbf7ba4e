"""Reading table files, in any layout."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from fbp_jax.core.errors import FbpError, listing
from fbp_jax.data.readers.finder import Finder
from fbp_jax.data.readers.grid import WORKBOOKS, Grid, read_grids
from fbp_jax.data.readers.options import ReadOptions
from fbp_jax.data.readers.rows import image_column, row_entries
from fbp_jax.data.readers.survey import image_header, survey_entries
from fbp_jax.data.readers.table import NotRatingsError, find_table
from fbp_jax.data.readers.tally import SPLITS, Entries

TABLES = (".csv", ".tsv", ".txt", *WORKBOOKS)


def table_entries(path: Path, finder: Finder, options: ReadOptions) -> Entries:
    """The ratings in a file. Of a workbook's sheets, exactly one must name images, or be picked."""
    readers, errors = {}, []
    for grid in filter(len, read_grids(path, options.sheet)):
        try:
            readers[grid.source] = _reader(grid, finder, options)
        except NotRatingsError as error:
            errors.append(error)
    if len(readers) > 1:
        raise FbpError(f"Several sheets name images. Pick one with --sheet:\n{listing(readers)}")
    if not readers:
        raise errors[0] if errors else FbpError(f"{path} is empty.")
    return readers.popitem()[1]()


def _reader(grid: Grid, finder: Finder, options: ReadOptions) -> Callable[[], Entries]:
    if header := image_header(grid, finder, options):
        return partial(survey_entries, grid, header, options)
    table = find_table(grid, finder, options)
    return partial(row_entries, table, image_column(table, finder), finder)


def tables_in(folder: Path) -> list[Path]:
    found = (path for path in folder.iterdir() if path.name.lower().endswith(TABLES))
    return sorted(path for path in found if not path.name.lower().startswith((".", "~$", "readme", "licen")))


def split_tables(folder: Path) -> list[Path]:
    """Tables such as `train.txt` and `test.txt`, if the folder has one for training and at least one more."""
    found = [path for path in tables_in(folder) if path.stem.lower() in SPLITS]
    splits = [SPLITS[path.stem.lower()] for path in found]
    return found if "train" in splits and 1 < len(splits) == len(set(splits)) else []


def split_entries(paths: list[Path], finder: Finder, options: ReadOptions) -> Entries:
    """The ratings of several tables, each of which is named for its side of the split."""
    parts = [table_entries(path, finder, options) for path in paths]
    layouts = {part.layout for part in parts}
    columns: dict = {}
    for key in ("image", "value", "rater", "weight", "subject", "group"):
        arrays = [getattr(part, key) for part in parts if getattr(part, key) is not None]
        if 0 < len(arrays) < len(parts):
            raise FbpError(f"These tables differ in their columns. Give them one layout:\n{listing(paths)}")
        columns[key] = np.concatenate(arrays) if arrays else None
    return Entries(
        layout=next((layout for layout in ("means", "votes") if layout in layouts), parts[0].layout),
        split=np.repeat(np.array([path.stem for path in paths], object), [len(part.image) for part in parts]),
        points=tuple(point for part in parts for point in part.points),
        notes=[note for part in parts for note in part.notes],
        **columns,
    )
