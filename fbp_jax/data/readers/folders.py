"""One folder a class, which may stand under train, val and test."""

import os
from pathlib import Path

import numpy as np

from fbp_jax.core.errors import FbpError
from fbp_jax.data.readers.cells import some
from fbp_jax.data.readers.finder import is_image_file
from fbp_jax.data.readers.names import point_in
from fbp_jax.data.readers.options import LAYOUTS, ReadOptions
from fbp_jax.data.readers.scales import as_ratings
from fbp_jax.data.readers.tally import SPLITS, Entries


def subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as found:
        return sorted(Path(entry) for entry in found if entry.is_dir() and not entry.name.startswith((".", "__")))


def class_folders(root: Path) -> list[Path]:
    """The folders that would be the classes."""
    folders = subfolders(root)
    if any(folder.name.lower() in SPLITS for folder in folders):
        return [inner for folder in folders if folder.name.lower() in SPLITS for inner in subfolders(folder)]
    return folders


def class_values(folders: list[Path], options: ReadOptions) -> np.ndarray:
    """The rating that each folder's name stands for, BLANK or UNREADABLE."""
    names = np.array([folder.name for folder in folders], object)
    return as_ratings(names, np.array([point_in(name) for name in names]), options)


def images_under(folder: Path) -> list[str]:
    found = []
    for parent, inner, files in os.walk(folder):
        inner[:] = [name for name in inner if not name.startswith((".", "__"))]
        found += [os.path.join(parent, name) for name in files if is_image_file(name)]
    return found


def folder_entries(root: Path, options: ReadOptions) -> Entries:
    folders = class_folders(root)
    images = [images_under(folder) for folder in folders]
    if len({folder.name for folder, found in zip(folders, images, strict=True) if found}) < 2:
        raise FbpError(
            f"{root} holds no ratings that can be read. Give a table of ratings, a folder with one folder of "
            "images for each class, or a known dataset's folder as it was downloaded."
        )
    options.allow_only("class folders", "layout", "order", "scale", "missing")
    values, sizes = class_values(folders, options), np.array([len(found) for found in images])
    if unknown := {folder.name: 0 for folder, bad in zip(folders, np.isinf(values) & (sizes > 0), strict=True) if bad}:
        raise FbpError(
            f"The folders {some(unknown, 12)} in {root} have no place on a scale. Give all the classes, "
            "lowest first, as in --order low,mid,high, and name any folder to leave out in --missing."
        )
    notes = [f"Read {root} as {LAYOUTS['folders']}."]
    parents = {root, *(folder.parent for folder in folders)}
    others = [path.name for path in subfolders(root) if path not in parents and path not in folders]
    others += [name for parent in sorted(parents) for name in sorted(os.listdir(parent)) if is_image_file(name)]
    if others:
        notes.append(f"Left out, as they are in no class: {some(others)}.")
    split = np.array([folder.parent.name for folder in folders], object).repeat(sizes)
    return Entries(
        "labels",
        np.array([path.removeprefix(os.path.join(root, "")) for found in images for path in found], object),
        values.repeat(sizes),
        split=split if len(parents) > 2 else None,
        points=tuple(values[np.isfinite(values)]),
        notes=notes,
    )
