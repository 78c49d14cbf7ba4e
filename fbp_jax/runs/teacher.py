"""A run as a teacher: which photos its student learns from, and what it should say of each."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Dataset, unrated
from fbp_jax.core.errors import FbpError, listing
from fbp_jax.core.storage import digest
from fbp_jax.data.images.lookalikes import find_lookalikes
from fbp_jax.data.prepare import Prepared, prepare
from fbp_jax.data.splits import FINAL, Split, equal_pairs, stratified_sample
from fbp_jax.data.traits import read_traits
from fbp_jax.engine import devices
from fbp_jax.engine.feature_cache import cached_features
from fbp_jax.engine.features import sources
from fbp_jax.engine.feed import Images, Inputs
from fbp_jax.engine.loop import Trainer
from fbp_jax.engine.optimizers import Tree
from fbp_jax.model import build_model
from fbp_jax.parts import student
from fbp_jax.runs import workdir as run_folder
from fbp_jax.runs.run import Run
from fbp_jax.runs.run_data import load_data
from fbp_jax.runs.training_sets import fit_together, training_sets
from fbp_jax.settings.config import flatten
from fbp_jax.settings.keys import affecting

log = logging.getLogger("fbp_jax")

_FEWEST_VALIDATION_IMAGES = 10


class Teacher:
    """The student keeps the run's test images, and is taught neither on them nor on its own validation images."""

    def __init__(self, run: Run, config: ConfigDict, photos: Sequence[str]) -> None:
        self._run, self._config, self.framing = run, config, run.framing
        self._extract = functools.partial(cached_features, run.config, run.weights)
        if run.config.data.path and not Path(run.config.data.path).exists():
            raise FbpError(f"The run's data is no longer at {run.config.data.path}, and teaching needs its photos.")
        self._data = load_data(read_traits(run.config), run.config, run.framing, self._extract)
        if change := run_folder.data_change(run, self._data):
            raise FbpError(f"{change} Train it again first.")

        rated = self._data.whole.dataset
        traits = zip(run.traits, self._data.traits, strict=True)
        self.unit = self._data.whole.units(*(trait.rows[equal_pairs(part.units)] for part, trait in traits))
        given, rng = next(iter(run.splits.values())), np.random.default_rng([config.seed, 5])
        val = stratified_sample(given.known, config.data.val_share, rated.labels, self.unit, rng)
        if len(val) < _FEWEST_VALIDATION_IMAGES:
            raise FbpError(
                f"The student would have {len(val)} validation images to calibrate on, and needs "
                f"{_FEWEST_VALIDATION_IMAGES}. Raise --config.data.val_share, or rate more images."
            )
        self.splits = {FINAL: Split(np.setdiff1d(given.known, val), val, given.test)}

        paths = np.array([*rated.paths, *photos], object)
        self._photos = self._prepare(unrated(paths, paths), run.config)
        if unread := set(photos) - set(self._photos.dataset.paths):
            log.warning("Left out %d unrated photos that cannot be read:\n%s", len(unread), listing(sorted(unread), 5))
        self.identity = digest(
            affecting(flatten(run.config), "results"), given.known.tolist(), self._photos.file_hashes.tolist()
        )

    def _prepare(self, dataset: Dataset, config: ConfigDict) -> Prepared:
        config = config.copy_and_resolve_references()
        config.data.read.skip_missing = True
        return prepare(dataset, config, self.framing)

    def teach(self, start: Tree, trainer: Trainer) -> Tree:
        images, count = Images(self._photos), len(self.unit)
        features = self._extract(images)
        # An unrated photo may be a rated one over again, or show the same person as a held-out one.
        same = [find_lookalikes(features)] if sources(self._run.config)["backbone"].pretrained else []
        unit, train = self._photos.units(equal_pairs(self.unit), *same), self.splits[FINAL].train
        barred = np.isin(unit, np.delete(unit[:count], train)) | (self._photos.copy_of < np.arange(len(unit)))
        new = count + np.flatnonzero(~barred[count:])
        if len(unit) > count:
            log.info("%d unrated photos are used. Any others repeat an image, or show a held-out person.", len(new))

        rows, outputs = np.r_[train, new], self._outputs(Inputs(images, lambda: features), trainer.within("teacher"))
        own = Images(self._prepare(self._photos.dataset, self._config), self._config.data.resident_mb)
        backbone = sources(self._config)["backbone"].build(devices.training_dtype(self._config.precision))
        return student.teach(
            backbone, start, own, student.lesson(outputs, features, rows), rows, trainer.within("student")
        )

    def _outputs(self, inputs: Inputs, trainer: Trainer) -> np.ndarray:
        """[N, T] each trait's standardised score and its vote shares.

        The run's ridge is fitted again without the validation images. A training image gets its held-out outputs, so
        that the student does not learn its votes by heart, which would spoil the consensus and the audit.
        """
        train, ratings = self.splits[FINAL].train, [part.training_dataset for part in self._run.traits]
        split, models = (
            Split(train, train[:0], train[:0]),
            [build_model(self._run.config, own.scale) for own in ratings],
        )
        sets = training_sets(self._data, ratings, self.unit, split)
        priors, columns = fit_together(models, self._data, sets, self.unit, split, trainer), []
        for model, (variables, held_out), own, trait in zip(models, priors, sets, self._data.traits, strict=True):
            new = model.predict_prior(variables, inputs, np.arange(inputs.images.shape[0]))
            spread = own.ratings.scores[own.split.train].std() + 1e-9
            outputs, seen = (np.column_stack([each.score / spread, each.votes]) for each in (new, held_out))
            outputs[trait.rows[own.split.train]] = seen[own.split.train]
            columns.append(outputs)
        return np.hstack(columns)
