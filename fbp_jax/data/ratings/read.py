"""From a path that the user gives to a `Dataset`. Images are looked for, but never opened."""

import dataclasses
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from fbp_jax.core.dataset import Dataset
from fbp_jax.core.errors import FbpError, listing
from fbp_jax.data.ratings.finder import Finder
from fbp_jax.data.ratings.grid import Grid
from fbp_jax.data.ratings.known.catalogue import recognise
from fbp_jax.data.ratings.layouts.folders import class_folders, folder_votes
from fbp_jax.data.ratings.listed import ListedFinder
from fbp_jax.data.ratings.tables import open_tables, table_votes, tables_in
from fbp_jax.data.ratings.tally import is_split, tally
from fbp_jax.settings.reading import ReadOptions, SeveralTraitsError, items

_DEFAULTS = ReadOptions()


class Source:
    """Tables, class folders or a named dataset. Tables are parsed once, however many traits are read."""

    def __init__(self, path: Path, options: ReadOptions = _DEFAULTS, listed: Sequence[str] = ()) -> None:
        """A table's images are looked for among the `listed` paths if there are any, and else on the disk."""
        paths = [Path(os.path.abspath(os.path.expanduser(given))) for given in (str(path), *items(options.more_tables))]
        try:
            self._options, self._read = options, _open(paths, options, listed)
        except OSError as error:
            raise FbpError(f"{error.filename or path} cannot be used: {error.strerror or error}.") from None

    @cached_property
    def traits(self) -> Mapping[str, ReadOptions]:
        """The names of the traits that the data holds, each with the options that pick it."""
        try:
            return {self._read(self._options).trait: self._options}
        except SeveralTraitsError as error:
            return error.traits

    def read(self, trait: str | None = None) -> Dataset:
        """One of `traits`, or the only one. A missing image is no error: its path is where it was expected."""
        dataset = self._read(self._options if trait is None else self.traits[trait])
        return dataclasses.replace(dataset, trait=trait or dataset.trait)


def read_dataset(path: Path, options: ReadOptions = _DEFAULTS) -> Dataset:
    return Source(path, options).read()


def _open(paths: list[Path], options: ReadOptions, listed: Sequence[str]) -> Callable[[ReadOptions], Dataset]:
    """Parse what is at the paths. The function returned reads it, under options that may pick a trait."""
    if absent := [path for path in paths if not path.exists()]:
        raise FbpError(f"{absent[0]} does not exist.")
    path, one_folder = paths[0], len(paths) == 1 and paths[0].is_dir()
    own_choice = options.layout == "folders" or (path.is_file() and options.rating_column) or len(paths) > 1
    if not own_choice and (found := recognise(path)):
        options.allow_only(f"{found[0].title}'s folder, whose layout is fixed", "images")
        dataset = found[0].read(found[1], options)
        return lambda _: dataset
    if options.layout == "folders" and not one_folder:
        raise FbpError(f"--layout folders needs one folder, and {paths[-1]} is not that.")
    home = path if path.is_dir() else path.parent
    tables = [table for given in paths for table in (tables_in(given) if given.is_dir() else [given])]
    if one_folder and not is_split([table.stem for table in tables]):
        has_classes = np.isfinite([*class_folders(path, options).values()]).sum() > 1
        tables = [table for table in tables if not has_classes or table.suffix.lower() != ".txt"]  # often a note
        if tables and has_classes and options.layout != "folders":
            advice = "Give the path of the table that is meant, or pass --layout folders"
            raise FbpError(f"{path} has both class folders and tables. {advice}:\n{listing(tables)}")
    if not tables or options.layout == "folders":
        dataset = tally(folder_votes(path, options), Finder(options.images, home), options, "folders")
        return lambda _: dataset
    finder = ListedFinder(listed, options.images, home) if listed else Finder(options.images, home)
    grid = open_tables(tables, finder, options, alike=one_folder)

    def read(chosen: ReadOptions) -> Dataset:
        chosen = _with_stated_scale(grid, chosen)
        return tally(table_votes(grid, finder, chosen), finder, chosen)

    return read


def _with_stated_scale(grid: Grid, options: ReadOptions) -> ReadOptions:
    """A `scale` column that says "1..7" in every row, as in the votes of `fbp serve`, stands for --scale."""
    if options.scale or options.order or "scale" not in grid.headings:
        return options
    stated = grid.text[np.unique(grid.cells[:, grid.headings.index("scale")])]
    match = re.fullmatch(r"'?(-?\d+\.\.-?\d+)", stated[0]) if len(stated) == 1 else None
    return dataclasses.replace(options, scale=match[1]) if match else options
