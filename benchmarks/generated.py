"""Drawn faces with random votes, as JPEG files of SCUT-FBP5500's size."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

from fbp_jax.core.storage import cached
from fbp_jax.data.demo import draw_face

_SIDE = 350
_DISTINCT_FACES = 64


def ratings_table(images: int) -> Path:
    """A table of vote counts beside its images. Each image has its own grain, so no two are identical."""

    def build(folder: Path) -> None:
        rng = np.random.default_rng(0)
        faces = [np.asarray(draw_face(rng, _SIDE)) // 8 * 7 for _ in range(_DISTINCT_FACES)]
        grain = rng.integers(0, 24, (4 * _SIDE, 4 * _SIDE, 1), np.uint8)
        with (folder / "ratings.csv").open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["image", "votes_1", "votes_2", "votes_3", "votes_4", "votes_5"])
            for number in range(images):
                top, left = divmod(number, 3 * _SIDE)
                pixels = faces[number % _DISTINCT_FACES] + grain[top : top + _SIDE, left : left + _SIDE]
                Image.fromarray(pixels).save(folder / f"{number:06}.jpg", quality=90)
                table.writerow([f"{number:06}.jpg", *rng.multinomial(60, rng.dirichlet([1, 2, 3, 2, 1]))])

    return cached("generated", str(images), build) / "ratings.csv"
