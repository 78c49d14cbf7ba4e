"""The embedded data: drawn faces, and a simulated panel whose noise is known.

The panel's taste is arbitrary: it likes a broad smile and wide eyes, and nothing else matters to it.
"""

from pathlib import Path
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fbp_jax.core.dataset import Dataset, Ratings, Scale, majority_class
from fbp_jax.core.storage import cached, digest
from fbp_jax.data import drawing
from fbp_jax.data.drawing import draw_face

__all__ = ["RATER_BIAS", "DemoTruth", "demo_dataset", "demo_truth", "draw_face"]

SCALE = Scale(("1", "2", "3", "4", "5"), (1.0, 2.0, 3.0, 4.0, 5.0))
CLASS_SHARES = (0.08, 0.2, 0.4, 0.22, 0.1)
RATER_BIAS = {f"rater{n:02}": {3: -0.7, 7: 0.7, 10: 0.4}.get(n, 0.0) for n in range(1, 13)}  # in classes
_VOTE_SPREAD = 0.5


class DemoTruth(NamedTuple):
    classes: np.ndarray  # [N] int32, what each face was drawn to be
    transition: np.ndarray  # [K, K] at [i, k], the chance that one vote on true class i says k


def demo_truth(images: int = 1200, seed: int = 0) -> DemoTruth:
    """What the votes of `demo_dataset(images, seed)` are a noisy view of."""
    in_order = np.searchsorted(np.cumsum(CLASS_SHARES), (np.arange(images) + 0.5) / images)
    classes = np.random.default_rng([seed, 0]).permutation(in_order).astype(np.int32)
    return DemoTruth(classes, np.diff(_vote_cdf(), prepend=0, append=1).mean(0))


def demo_dataset(images: int = 1200, seed: int = 0) -> Dataset:
    """Faces of 96 pixels, drawn into the cache on first use, with 5 to 9 votes each from 12 raters."""
    classes = demo_truth(images, seed).classes
    rng = np.random.default_rng([seed, 1])
    glasses = rng.random(images) < 0.35
    appeal = (classes + 0.5 + rng.uniform(-0.3, 0.3, images)) / len(SCALE)
    trade = rng.uniform(-0.04, 0.04, images)  # a little more smile makes up for narrower eyes
    files = np.array([f"face{row:04}.png" for row in range(images)])

    def draw(folder: Path) -> None:
        looks = np.random.default_rng([seed, 2])
        for file, smile, eyes, worn in zip(files, appeal + trade, appeal - trade, glasses, strict=True):
            draw_face(looks, smile=smile, eyes=eyes, glasses=worn).save(folder / file, compress_level=1)

    recipe = [Path(source).read_bytes() for source in (__file__, drawing.__file__)]
    folder = cached("demo", digest(images, seed, recipe), draw)

    turn = rng.random((images, len(RATER_BIAS))).argsort(1)
    image, rater = np.nonzero(turn < rng.integers(5, 10, (images, 1)))
    vote = (rng.random((len(image), 1)) > _vote_cdf()[rater, classes[image]]).sum(1)
    votes = np.zeros((images, len(SCALE)), np.float32)
    np.add.at(votes, (image, vote), 1)
    values = np.array(SCALE.values)
    return Dataset(
        name="demo",
        scale=SCALE,
        files=files,
        paths=np.array([str(folder / file) for file in files]),
        votes=votes,
        labels=majority_class(votes, SCALE, ties="nearest_mean"),
        scores=votes @ values / votes.sum(1),
        groups=np.where(glasses, "glasses", "no glasses"),
        ratings=Ratings(image, np.array([*RATER_BIAS])[rater], values[vote]),
        notes=("Drawn faces, rated by a simulated panel that likes a broad smile and wide eyes.",),
    )


def _vote_cdf() -> np.ndarray:
    """[raters, K, K - 1] the chance of a vote of k or lower: the true class, plus bias and noise, rounded."""
    classes = np.arange(len(SCALE))
    margin = classes[:-1] + 0.5 - classes[:, None] - np.array([*RATER_BIAS.values()])[:, None, None]
    return np.vectorize(NormalDist(0, _VOTE_SPREAD).cdf)(margin)
