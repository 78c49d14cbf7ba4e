"""CelebA's women, in two classes by the `Attractive` attribute."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fbp_jax.core.dataset import Dataset
from fbp_jax.core.errors import FbpError
from fbp_jax.data.ratings.finder import Finder
from fbp_jax.data.ratings.tally import Votes, tally
from fbp_jax.data.ratings.text import read_text
from fbp_jax.settings.reading import ReadOptions

ATTRIBUTES = ("list_attr_celeba.txt", "list_attr_celeba.csv")
_IMAGES = "img_align_celeba"


def _find(folder: Path, stem: str, inner: str = "Anno") -> Path | None:
    paths = (place / f"{stem}.{suffix}" for place in (folder, folder / inner) for suffix in ("txt", "csv"))
    return next(filter(Path.is_file, paths), None)


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    lines = read_text(path).translate(str.maketrans(',;"', "   ")).splitlines()
    return ((number, cells) for number, line in enumerate(lines, 1) if (cells := line.split()))


def _per_image(path: Path, files: np.ndarray) -> np.ndarray:
    """[N] what a list of `<file> <number>` lines says of these images."""
    rows = (cells for _, cells in _rows(path) if len(cells) == 2 and cells[1].isdecimal())
    listed = {Path(file).stem: str(int(number)) for file, number in rows}
    if absent := [file for file in files if Path(file).stem not in listed]:
        raise FbpError(f"{path} has no line for {absent[0]} with a whole number after it. Download it again.")
    return np.array([listed[Path(file).stem] for file in files])


def is_celeba(folder: Path) -> bool:
    return _find(folder, "list_attr_celeba") is not None


def read_celeba(folder: Path, options: ReadOptions) -> Dataset:
    path = _find(folder, "list_attr_celeba")
    assert path is not None
    rows = _rows(path)
    _, header = next(rows, (0, []))
    stated = int(header[0]) if len(header) == 1 and header[0].isdecimal() else None
    if stated is not None:
        _, header = next(rows, (0, []))
    header = ["image_id", *(name for name in map(str.lower, header) if name != "image_id")]
    if not {"attractive", "male"} <= set(header):
        raise FbpError(f"{path} has no columns Attractive and Male. Download it again.")
    attractive, male = header.index("attractive"), header.index("male")

    women, total = {}, 0
    for number, cells in rows:
        if len(cells) != len(header) or not {cells[attractive], cells[male]} <= {"1", "-1"}:
            raise FbpError(f"{path}, line {number} should have a file name and {len(header) - 1} values of 1 or -1.")
        total += 1
        if cells[male] == "-1":
            women[cells[0]] = 2.0 if cells[attractive] == "1" else 1.0
    if stated not in (None, total):
        raise FbpError(f"{path} has {total:,} rows, but its first line says {stated:,}. Download or correct it.")
    if not women:
        raise FbpError(f"{path} lists no women, and only they are used. Download it again.")

    images = Path(options.images or (folder / "Img" if (folder / "Img" / _IMAGES).is_dir() else folder) / _IMAGES)
    while (images / _IMAGES).is_dir():
        images /= _IMAGES
    notes = [f"Read CelebA's {len(women):,} women, of {total:,} images, from {path}. Class 2 is Attractive."]
    identities, partition = _find(folder, "identity_CelebA"), _find(folder, "list_eval_partition", "Eval")
    notes += [f"Read {found} too." for found in (identities, partition) if found]
    votes = Votes("labels", np.array([*women], object), np.array([*women.values()]), np.arange(len(women)), notes=notes)
    dataset = tally(votes, Finder(options.images and str(images), images), ReadOptions(scale="1..2"), "celeba")
    part = _per_image(partition, dataset.files) if partition else None
    official = {} if part is None else {"official": part == "2", "official_val": part == "1"}
    subjects = _per_image(identities, dataset.files) if identities else None
    return dataclasses.replace(dataset, subjects=subjects, official=official)
