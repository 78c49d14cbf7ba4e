"""From a path that the user gives to a `Dataset`. Images are looked for, but never opened."""

import os
from pathlib import Path

import numpy as np

from fbp_jax.core.dataset import Dataset
from fbp_jax.core.errors import FbpError, listing
from fbp_jax.data.readers.cells import has_image_suffix
from fbp_jax.data.readers.finder import Finder, image_folder
from fbp_jax.data.readers.folders import class_folders, class_values, folder_entries
from fbp_jax.data.readers.known import KNOWN, locate, recognise
from fbp_jax.data.readers.options import ReadOptions
from fbp_jax.data.readers.tables import split_entries, split_tables, table_entries, tables_in
from fbp_jax.data.readers.tally import tally

__all__ = ["KNOWN", "ReadOptions", "locate", "read_dataset"]

_DEFAULTS = ReadOptions()


def read_dataset(path: Path, options: ReadOptions = _DEFAULTS) -> Dataset:
    """Read a named dataset's folder, a table, or class folders.

    An image that is missing is no error here: its entry in `paths` is where it was expected.
    """
    path = Path(os.path.abspath(path.expanduser()))
    try:
        if not path.exists():
            raise FbpError(f"{path} does not exist.")
        own_choice = options.layout == "folders" or (path.is_file() and options.rating_column)
        if not own_choice and (found := recognise(path)):
            known, folder = found
            options.allow_only(f"{known.title}'s folder, whose layout is fixed", "images")
            return known.read(folder, options)
        return _read_folder(path, options) if path.is_dir() else _read_table(path, options)
    except OSError as error:
        raise FbpError(f"{error.filename or path} cannot be used: {error.strerror or error}.") from None


def _read_table(path: Path, options: ReadOptions) -> Dataset:
    if has_image_suffix(path.name) or path.suffix.lower() in (
        ".zip",
        ".gz",
        ".tar",
        ".7z",
        ".json",
        ".parquet",
    ):
        raise FbpError(f"{path} cannot be read. Give a CSV, TSV, xlsx or text table, or an unpacked folder.")
    if options.layout == "folders":
        raise FbpError(f"--layout folders needs a folder, and {path} is a file.")
    finder = Finder(image_folder(options.images, path.parent))
    return tally(table_entries(path, finder, options), finder, options)


def _read_folder(folder: Path, options: ReadOptions) -> Dataset:
    if options.layout != "folders":
        if paths := split_tables(folder):
            finder = Finder(image_folder(options.images, folder))
            return tally(split_entries(paths, finder, options), finder, options)
        tables = tables_in(folder)
        has_classes = np.isfinite(class_values(class_folders(folder), options)).sum() > 1
        if has_classes:  # A text file beside class folders is most often a note.
            tables = [table for table in tables if table.suffix.lower() != ".txt"]
        if len(tables) == 1 and not has_classes:
            return _read_table(tables[0], options)
        if tables:
            raise FbpError(
                f"Give the path of the table that is meant, or pass --layout folders if the folders in "
                f"{folder} are the classes. The tables there:\n{listing(tables)}"
            )
    return tally(folder_entries(folder, options), Finder(folder), options, name="folders")
