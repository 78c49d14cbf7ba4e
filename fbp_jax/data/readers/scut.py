"""SCUT-FBP5500."""

import hashlib
import re
from pathlib import Path

import numpy as np

from fbp_jax.data.dataset import Dataset, Ratings, Scale, majority_class
from fbp_jax.data.readers.options import ReadOptions
from fbp_jax.storage import cached

SCALE = Scale(tuple("12345"), (1.0, 2.0, 3.0, 4.0, 5.0))
GROUPS = {"AF": "Asian women", "AM": "Asian men", "CF": "Caucasian women", "CM": "Caucasian men"}


def read_scut5500(folder: Path, options: ReadOptions) -> Dataset:
    workbook = folder / "All_Ratings.xlsx"

    def build(out: Path) -> None:
        from python_calamine import CalamineWorkbook

        rows = CalamineWorkbook.from_path(workbook).get_sheet_by_index(0).to_python()[1:]
        rater, names, value, *_ = map(np.array, zip(*rows, strict=True))
        files, image = np.unique(names, return_inverse=True)
        np.savez(
            out / "votes.npz", files=files, image=image, rater=rater.astype(int).astype("U3"), value=value
        )

    key = hashlib.sha256(workbook.read_bytes()).hexdigest()[:20]
    with np.load(cached("workbooks", f"first-{key}", build) / "votes.npz") as stored:
        files, ratings = stored["files"], Ratings(stored["image"], stored["rater"], stored["value"])
    votes = np.zeros((len(files), 5), np.float32)
    np.add.at(votes, (ratings.image, ratings.value.astype(int) - 1), 1)
    official = {}
    for listed in sorted(folder.glob("train_test_files/**/test*.txt")):
        name = "official_60_40" if listed.stem == "test" else "fold" + re.sub(r"\D", "", listed.stem)
        official[name] = np.isin(files, listed.read_text().split()[::2])
    images = Path(options.images).absolute() if options.images else folder / "Images"
    return Dataset(
        name="scut5500",
        scale=SCALE,
        files=files,
        paths=np.array([str(images / file) for file in files]),
        votes=votes,
        labels=majority_class(votes, SCALE, ties="lower"),
        scores=votes @ np.array(SCALE.values) / votes.sum(1),
        groups=np.array([GROUPS[file[:2]] for file in files]),
        official=official,
        ratings=ratings,
    )
