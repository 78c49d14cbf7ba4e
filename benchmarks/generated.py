"""Drawn faces with random votes, as JPEG files of SCUT-FBP5500's size, and models that were trained on them."""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from fbp_jax.core.storage import cached
from fbp_jax.core.version import VERSION
from fbp_jax.data.demo import draw_face

_SIDE = 350
_DISTINCT_FACES = 64


def ratings_table(images: int) -> Path:
    """A table of vote counts beside its images. Each image has its own grain, so no two are identical."""

    def build(folder: Path) -> None:
        rng = np.random.default_rng(images)  # Tables that shared images would share cached features too.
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


def large_photos(count: int) -> Path:
    """A folder of 12-megapixel JPEG files, each a drawn face in a wide, grainy scene."""

    def build(folder: Path) -> None:
        rng = np.random.default_rng(0)
        scene = Image.fromarray(rng.integers(90, 130, (3000, 4000, 1), np.uint8).repeat(3, 2))
        for number in range(count):
            scene.paste(draw_face(rng, _SIDE).resize((1500, 1500)), (1200, 700))
            scene.save(folder / f"{number:06}.jpg", quality=90)

    return cached("generated", f"large-{count}", build)


def models() -> Path:
    """A folder with a `default` run and its ResNet18 `student`, from random weights, and an ONNX file of each."""

    def build(folder: Path) -> None:
        def fbp(*arguments: object) -> None:
            subprocess.run([sys.executable, "-m", "fbp_jax", *map(str, arguments)], check=True, stdout=sys.stderr)

        untrained, default, student = "--config.prior.weights=none", folder / "default", folder / "student"
        fbp("train", "--data", ratings_table(200), "--workdir", default, untrained, "--config.data.test_share=0")
        brief = "--config.prior.backbone=resnet18", "--config.prior.epochs=1"
        fbp("distil", default, "--workdir", student, untrained, *brief)
        for run in (default, student):
            fbp("export", run, "--out", run.with_suffix(".onnx"))

    return cached("generated", f"models-{VERSION}", build)
