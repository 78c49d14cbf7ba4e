"""One folder a class, which may stand under train, val and test."""

import os
from pathlib import Path

import numpy as np

from fbp_jax.core.errors import FbpError
from fbp_jax.data.ratings.cells import some
from fbp_jax.data.ratings.finder import images_under
from fbp_jax.data.ratings.headings import COUNTING, point_in, role, words
from fbp_jax.data.ratings.scales import as_ratings
from fbp_jax.data.ratings.tally import FOLDER, SPLITS, Votes
from fbp_jax.settings.reading import LAYOUTS, ReadOptions


def subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as found:
        return sorted(Path(entry) for entry in found if entry.is_dir() and not entry.name.startswith((".", "__")))


def class_folders(root: Path, options: ReadOptions) -> dict[Path, float]:
    """The folders that would be the classes, each with the rating that it is named for, BLANK or UNREADABLE."""
    folders = subfolders(root)
    if any(folder.name.lower() in SPLITS for folder in folders):
        folders = [inner for folder in folders if folder.name.lower() in SPLITS for inner in subfolders(folder)]
    names = np.array([folder.name for folder in folders], object)
    # `class_4` and `c4` are ratings, while `batch_4` is not.
    firsts = [words(name).partition(" ")[0] for name in names]
    rated = [
        len(first) < 2 or first.isdecimal() or role(first) == "rating" or COUNTING.match(first) for first in firsts
    ]
    points = np.array([point_in(name) if ok else np.inf for name, ok in zip(names, rated, strict=True)])
    return dict(zip(folders, as_ratings(names, options, points), strict=True))


def folder_votes(root: Path, options: ReadOptions) -> Votes:
    classes = class_folders(root, options)
    images = {folder: images_under(folder) for folder in classes}
    if len({folder.name for folder in classes if images[folder]}) < 2:
        raise FbpError(
            f"{root} holds no ratings that can be read. Give a table of ratings, a folder with one folder of "
            "images for each class, or a known dataset's folder as it was downloaded."
        )
    by_folder = ["group_column"] if options.group_column == FOLDER else []
    options.allow_only("class folders", "layout", "order", "scale", "missing", *by_folder)
    if unknown := {folder.name: 0 for folder, value in classes.items() if np.isinf(value) and images[folder]}:
        raise FbpError(
            f"The folders {some(unknown, 60)} in {root} have no place on a scale. Give all the classes, "
            "lowest first, as in --order low,mid,high, and name any folder to leave out in --missing."
        )
    notes, parents = [f"Read {root} as {LAYOUTS['folders']}."], {root, *(folder.parent for folder in classes)}
    rated = {folder: value for folder, value in classes.items() if np.isfinite(value)}
    others = [path.name for parent in sorted(parents) for path in subfolders(parent) if path not in {*parents, *rated}]
    if others := others + [os.path.basename(path) for parent in sorted(parents) for path in images_under(parent, 0)]:
        notes.append(f"Left out {len(others):,} files and folders that are in no class: {some(others)}.")
    files = np.array([os.path.relpath(path, root) for folder in rated for path in images[folder]], object)
    sizes = [len(images[folder]) for folder in rated]
    split = {"split": np.array([f.parent.name for f in rated], object).repeat(sizes)} if len(parents) > 2 else {}
    values = list(rated.values())
    return Votes(
        "labels", files, np.repeat(values, sizes), np.arange(len(files)), about=split, classes=values, notes=notes
    )
