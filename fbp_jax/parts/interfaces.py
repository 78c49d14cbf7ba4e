"""What the parts of a method hand to each other. B counts a batch's images, K classes and S samples."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Dataset
from fbp_jax.core.storage import digest
from fbp_jax.data.splits import FINAL, Split
from fbp_jax.engine.augment import ENLARGED_VIEWS, augment, enlarge
from fbp_jax.engine.feed import Batch
from fbp_jax.engine.loop import Trainer, steps_per_epoch
from fbp_jax.settings.config import flatten
from fbp_jax.settings.keys import affecting

Tree = Any


class Guide(NamedTuple):
    """What a prior says about a batch."""

    probs: jax.Array  # [B, K] each class's chance of being the majority class
    score: jax.Array  # [B] the expected mean rating
    mean: jax.Array  # [B, K] what the diffusion is centred on
    condition: jax.Array  # [B, C] what the denoiser is told
    embedding: jax.Array  # [B, F] for noticing unfamiliar pictures
    streams: tuple[jax.Array, ...] = ()  # [B, K] further means, of a prior with several streams
    difficulty: jax.Array | None = None  # [B] the error to expect in the score, as a multiple of the usual one


@dataclass(frozen=True)
class Job:
    """What there is to train one model from."""

    config: ConfigDict
    data: Dataset
    unit: np.ndarray  # [N] rows with the same number are held out together
    split: Split
    trainer: Trainer
    backbone: Tree  # the variables that the prior's backbone starts from
    features: Callable[[], np.ndarray]  # [N, D] from that backbone, frozen
    name: str = FINAL

    @property
    def examples(self) -> np.ndarray:
        """The training rows as indices for the feed, in every view if the set is enlarged."""
        views = np.arange(ENLARGED_VIEWS if self.config.data.enlarge else 1)
        return (views[:, None] * len(self.data) + self.split.train).ravel()

    def steps(self, epochs: int) -> int:
        return epochs * steps_per_epoch(len(self.examples), self.config.batch_size)

    def stage_name(self, stage: str) -> str:
        return stage if self.name == FINAL else f"{self.name}-{stage}"

    def identity(self, stage: str, *, ignoring: tuple[str, ...]) -> str:
        """A name for the stage's result: a digest of the data and of every key but those with these prefixes."""
        keys = affecting(flatten(self.config), "results")
        keys = {key: value for key, value in keys.items() if not key.startswith(("method", *ignoring))}
        content = digest(keys, self.trainer.feed.prepared.fingerprint, self.split.train.tolist())
        return f"{self.stage_name(stage)}-{content}"


def training_images(batch: Batch, key: jax.Array, config: ConfigDict) -> jax.Array:
    images = enlarge(batch["image"], batch["view"]) if config.data.enlarge else batch["image"]
    return augment(images, key, config.augment)


def spaced(rows: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of the rows, evenly spread."""
    return rows[:: math.ceil(len(rows) / most)]
