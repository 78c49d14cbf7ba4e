"""CelebA's women, in two classes by the `Attractive` attribute."""

from pathlib import Path

import numpy as np

from fbp_jax.core.dataset import Dataset
from fbp_jax.core.errors import FbpError
from fbp_jax.data.readers.finder import Finder, image_folder
from fbp_jax.data.readers.options import ReadOptions
from fbp_jax.data.readers.tally import Entries, tally
from fbp_jax.data.readers.text import read_text

ATTRIBUTES = ("list_attr_celeba.txt", "list_attr_celeba.csv")
_IMAGES = "img_align_celeba"


def _attribute_list(folder: Path) -> Path | None:
    return next(
        filter(Path.is_file, (place / name for place in (folder, folder / "Anno") for name in ATTRIBUTES)),
        None,
    )


def is_celeba(folder: Path) -> bool:
    return _attribute_list(folder) is not None


def read_celeba(folder: Path, options: ReadOptions) -> Dataset:
    path = _attribute_list(folder)
    assert path is not None
    lines = read_text(path).translate(str.maketrans(',;"', "   ")).splitlines()
    rows = ((number, cells) for number, line in enumerate(lines, 1) if (cells := line.split()))
    _, header = next(rows, (0, []))
    stated = int(header[0]) if len(header) == 1 and header[0].isdecimal() else None
    if stated is not None:
        _, header = next(rows, (0, []))
    header = ["image_id", *(name for name in map(str.lower, header) if name != "image_id")]
    if not {"attractive", "male"} <= set(header):
        raise FbpError(f"{path} has no columns Attractive and Male. Download it again.")
    attractive, male = header.index("attractive"), header.index("male")

    women, classes, total = [], [], 0
    for number, cells in rows:
        if len(cells) != len(header) or not {cells[attractive], cells[male]} <= {"1", "-1"}:
            raise FbpError(f"{path}, line {number} should have a file name and {len(header) - 1} values of 1 or -1.")
        total += 1
        if cells[male] == "-1":
            women.append(cells[0])
            classes.append(2.0 if cells[attractive] == "1" else 1.0)
    if stated not in (None, total):
        raise FbpError(
            f"{path} has {total:,} rows, but its first line says {stated:,}. Download it again, or correct "
            "that line if you took rows out."
        )
    if not women:
        raise FbpError(f"{path} lists no women, and only they are used. Download it again.")

    images = image_folder(options.images, folder / "Img" if (folder / "Img" / _IMAGES).is_dir() else folder)
    images = images if options.images else images / _IMAGES
    while (images / _IMAGES).is_dir():
        images /= _IMAGES
    note = f"Read CelebA's {len(women):,} women, of {total:,} images, from {path}. Class 2 is Attractive."
    entries = Entries("labels", np.array(women, object), np.array(classes), notes=[note])
    return tally(entries, Finder(images), ReadOptions(scale="1..2"), name="celeba", must_find=False)
