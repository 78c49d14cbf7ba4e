"""Which images each of a run's models learns from."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Dataset
from fbp_jax.core.errors import FbpError
from fbp_jax.data import account
from fbp_jax.data.images.lookalikes import find_lookalikes
from fbp_jax.data.splits import FEWEST_TRAINING_IMAGES, FINAL, Split, check_split, make_splits, take_split, units
from fbp_jax.engine import devices
from fbp_jax.engine.features import sources
from fbp_jax.engine.loop import Trainer
from fbp_jax.parts.diffusion_model import DiffusionModel
from fbp_jax.parts.frozen_prior import fit_traits
from fbp_jax.parts.interfaces import TrainingSet
from fbp_jax.runs.run import Run
from fbp_jax.runs.run_data import RunData
from fbp_jax.settings.config import reads_photos

log = logging.getLogger("fbp_jax")

_LARGEST_SITTING = 12  # photos


def choose_splits(
    config: ConfigDict, folder: Path, data: RunData, *, frozen: bool
) -> tuple[np.ndarray, dict[str, Split]]:
    """The images that are held out together, and each model's rows. A run that has begun keeps its split."""
    dataset, unit = data.whole.dataset, data.whole.units()
    for note in account.notes(data.whole.dataset, [trait.prepared.dataset for trait in data.traits]):
        log.info("%s", note)
    splits = make_splits(dataset, unit, config)  # Too little data is refused before any features are computed.
    if frozen and dataset.subjects is None and len(pairs := _lookalikes(config, data)):
        log.info("%d photos seem to show the same person as another, and are held out with it.", len(np.unique(pairs)))
        unit = data.whole.units(pairs)
        splits = make_splits(dataset, unit, config)
    if devices.largest((folder / "split.npz").exists()):
        splits = Run(folder).splits
    check_split(dataset, unit, splits[FINAL], of_classes=len(data.traits) == 1)
    for trait in data.traits:
        if min(len(take_split(split, trait.rows).train) for split in splits.values()) < FEWEST_TRAINING_IMAGES:
            name = trait.prepared.dataset.trait
            raise FbpError(f"Too few images are rated for {name!r} to train on. Leave it out of --traits.")
    prior = config.prior.backbone if reads_photos(config) else "the features'"
    log.info(
        "%s (%s prior) on %d x %s: %d training, %d validation and %d test images%s",
        *(config.method, prior, jax.device_count(), jax.local_devices()[0].device_kind),
        *(len(rows) for rows in vars(splits[FINAL]).values()),
        f", after {len(splits) - 1}-fold cross-validation" if len(splits) > 1 else "",
    )
    return unit, splits


def _lookalikes(config: ConfigDict, data: RunData) -> np.ndarray:
    """[pairs, 2] rows that seem to show one person, if the features can be trusted to tell."""
    nothing = np.zeros((0, 2), int)
    if reads_photos(config):
        return find_lookalikes(data.inputs.features()) if sources(config)["backbone"].pretrained else nothing
    pairs = find_lookalikes(data.inputs.features()) if config.prior.weights != "none" else nothing
    # Unknown features may vary in only a few ways. Neighbours then link up in chains, which are no one's sitting.
    return pairs if np.bincount(units(len(data.whole.dataset), pairs)).max() <= _LARGEST_SITTING else nothing


def training_sets(data: RunData, ratings: Sequence[Dataset], unit: np.ndarray, split: Split) -> list[TrainingSet]:
    """One for each trait, from the `unit` and the `split` of all the images."""
    return [
        TrainingSet(own, trait.inputs, unit[trait.rows], take_split(split, trait.rows))
        for own, trait in zip(ratings, data.traits, strict=True)
    ]


def fit_together(
    models: Sequence[DiffusionModel],
    data: RunData,
    sets: Sequence[TrainingSet],
    unit: np.ndarray,
    split: Split,
    trainer: Trainer,
) -> list[Any]:
    """Each trait's `FittedPrior`."""
    priors: list[Any] = [model.prior for model in models]
    traits = [(own, trait.rows) for own, trait in zip(sets, data.traits, strict=True)]
    return fit_traits(priors, TrainingSet(data.whole.dataset, data.inputs, unit, split), traits, trainer)
