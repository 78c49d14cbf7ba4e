"""LSAFBD, as `train.txt` and `test.txt` with lines `<path> <0..4>`."""

import re
from pathlib import Path

from fbp_jax.core.dataset import Dataset
from fbp_jax.data.ratings.finder import Finder
from fbp_jax.data.ratings.tables import open_tables, table_votes, tables_in
from fbp_jax.data.ratings.tally import tally
from fbp_jax.data.ratings.text import read_text
from fbp_jax.settings.reading import ReadOptions


def is_lsafbd(folder: Path) -> bool:
    """Such lists are common, so the folder's name, or labels of exactly 0 to 4, must point to this set."""
    lists = [folder / "train.txt", folder / "test.txt"]
    if not all(path.is_file() for path in lists):
        return False
    labels = {label for path in lists for label in re.findall(r"(\S+)[ \t\r]*$", read_text(path), re.MULTILINE)}
    return "lsafbd" in folder.name.lower() or labels == set("01234")


def read_lsafbd(folder: Path, options: ReadOptions) -> Dataset:
    finder, fixed = Finder(options.images, folder), ReadOptions(scale="0..4")
    votes = table_votes(open_tables(tables_in(folder), finder, fixed), finder, fixed)
    votes.notes.insert(0, f"{folder} has LSAFBD's layout, and is taken to be that set.")
    return tally(votes, finder, fixed, "lsafbd")
