"""Uncertainty of figures over images that come in units: copies of a picture, or photos of one subject.

A unit's images are one piece of evidence, not several. `unit` is [N], with one number for each unit.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

_RESAMPLES = 1000


def bootstrap(measure: Callable[[np.ndarray], dict[str, Any]], unit: np.ndarray) -> dict[str, list[float]]:
    """The 95% interval of each metric, over resamplings of whole units. One unit alone gives no intervals.

    `measure` takes [B, N], how often each of B resamplings drew each row, and gives [B] for each metric.
    """
    from scipy.special import ndtr, stdtrit

    names, member = np.unique(unit, return_inverse=True)
    count, rng = len(names), np.random.default_rng(0)
    if count < 2:
        return {}
    pieces = np.array_split(np.arange(_RESAMPLES), min(_RESAMPLES, 1 + len(unit) // 5000))
    drawn = ([np.bincount(row, minlength=count) for row in rng.integers(count, size=(len(p), count))] for p in pieces)
    draws = [measure(np.array(times, float)[:, member]) for times in drawn]
    found = {name: np.concatenate([draw[name] for draw in draws]) for name in draws[0]}
    for name in found:
        if name.split("_")[-1] == "ece":  # Resampling adds noise, which can only raise a calibration error.
            found[name] = np.maximum(found[name] - found[name].mean() + measure(np.ones((1, len(unit))))[name], 0)
    # With few units the plain percentiles are too close. These are Hesterberg's expanded ones.
    tail = ndtr(stdtrit(count - 1, 0.025) * np.sqrt(count / (count - 1)))
    return {name: np.quantile(values, [tail, 1 - tail]).tolist() for name, values in found.items()}


def unit_totals(values: np.ndarray, unit: np.ndarray) -> np.ndarray:
    return np.bincount(np.unique(unit, return_inverse=True)[1], values)


def standard_error(values: np.ndarray, unit: np.ndarray) -> float:
    """Of the mean of `values`."""
    return float(np.linalg.norm(unit_totals(values - values.mean(), unit)) / len(values))


def effective_count(values: np.ndarray, unit: np.ndarray) -> float:
    """How many independent values would tell as much about the mean as these do."""
    count = values.var() / (standard_error(values, unit) ** 2 + 1e-30)
    return float(np.clip(count, len(np.unique(unit)), len(values)))
