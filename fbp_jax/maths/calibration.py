"""Proper scores, and the rules by which probabilities and intervals are fitted to held-out images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fbp_jax.maths.resampling import effective_count, standard_error

COVERAGE = 0.9
Z = 1.645  # standard deviations either way that hold that much of a Gaussian
FEWEST_TO_JUDGE = 50  # images
_FEWEST_UNITS = 20


def log_losses(probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return -np.log(np.maximum(probs[np.arange(len(labels)), labels], 1e-12))


def interval_scores(low: np.ndarray, high: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Winkler's score of each interval: its width, plus a penalty for missing. The true quantiles make it least."""
    return high - low + 2 / (1 - COVERAGE) * np.abs(truth - truth.clip(low, high))


def sharpen(probs: Any, power: float | np.ndarray) -> Any:
    """Probabilities raised to a power and renormalised, which never changes the likeliest class."""
    raised = (probs.astype(float) / probs.max(1, keepdims=True)) ** power
    return raised / raised.sum(1, keepdims=True)


def sure_gain(gains: np.ndarray, unit: np.ndarray) -> float:
    """The mean gain less two standard errors: if that is above 0, it is not by chance."""
    if len(gains) < FEWEST_TO_JUDGE or len(np.unique(unit)) < _FEWEST_UNITS:
        return -np.inf
    return gains.mean() - 2 * standard_error(gains, unit)


def conformal_ends(errors: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """[2] bounds that a new error falls between with chance `COVERAGE`. They always take in 0."""
    # A new error is as likely to fall in any of the n + 1 gaps between n independent ones.
    count = effective_count(errors, unit)
    tail = max((1 - COVERAGE) / 2 * (count + 1) - 0.5, 0) / count
    low, high = np.quantile(errors, [tail, 1 - tail], method="hazen")
    return np.array([min(low, 0), max(high, 0)])


def class_chances(mean: Any, variance: Any, values: Sequence[float]) -> Any:
    """[B, K] that a Gaussian lies nearest to each class, given that it is on the scale. In NumPy or JAX."""
    xp, centres = mean.__array_namespace__(), np.asarray(values, np.float32)
    half = np.diff(centres) / 2
    edges = np.r_[centres[0] - half[0], centres[:-1] + half, centres[-1] + half[-1]]
    z = (edges - mean[:, None]) / xp.sqrt(variance + 1e-12)[:, None]
    # The usual tanh form of the normal distribution's function, which is within 2e-4 and needs no erf.
    chances = xp.diff(xp.tanh(0.797885 * (z + 0.044715 * z**3)), axis=1) + 1e-6
    return chances / chances.sum(1, keepdims=True)
