"""A finished run, as users hold it."""

import functools
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from fbp_jax.core.errors import FbpError, listing
from fbp_jax.core.predictions import Photo, Prediction, Scorer
from fbp_jax.runs.folder import RunFolder


class Run(RunFolder):
    """A trained model with its record. Get one from `fbp_jax.train` or `fbp_jax.load`."""

    def predict(
        self,
        photos: Photo | Iterable[Photo] | None = None,
        *,
        features: str | Path | np.ndarray | None = None,
        panel_size: float | None = None,
    ) -> list[Prediction]:
        """Score photos: paths of files or folders, PIL images, or arrays ([H, W, 3], or a stack of them).

        There is one prediction for each photo and trait, in order. One that cannot be read has an `error`. Intervals
        are for the mean of `panel_size` new votes: by default as many as a training image had, and `math.inf` for the
        whole population's.

        In place of photos, give their `features`: a features file, or an array [N, D].
        """
        if photos is not None and features is None:
            return list(self.scorer.predict(photos, panel_size))
        if features is not None and photos is None:
            return list(self.scorer.predict_features(features, panel_size))
        raise FbpError("Give either photos or their features.")

    def features(self, photos: Photo | Iterable[Photo]) -> np.ndarray:
        """[N, D] what the run's backbones see in the photos, which are given and framed as for `predict`."""
        found = list(self.scorer.features(photos))
        if faults := [f"{name}: {row}" for name, row in found if isinstance(row, FbpError)]:
            raise FbpError(f"{len(faults):,} of {len(found):,} photos could not be read:\n{listing(faults)}")
        if not found:
            raise FbpError("There are no photos to take features of.")
        return np.array([row for _, row in found])

    @functools.cached_property
    def scorer(self) -> Scorer:
        from fbp_jax.runs.scoring import RunScorer  # It imports JAX, which reading a run does not need.

        return RunScorer(self)


def load(folder: str | Path) -> Run:
    """Open a finished run. It needs neither its training data nor a network to predict."""
    run = Run(folder)
    if not run.finished:
        raise FbpError(f"The run in {folder} has not finished. Run its `fbp train` command again to go on.")
    return run
