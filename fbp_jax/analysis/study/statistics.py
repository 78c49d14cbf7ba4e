"""Metrics over folds and seeds, with intervals and paired tests.

An image, with its copies and the other photos of its subject, is one piece of evidence, however many runs were
tested on it.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import stats

from fbp_jax.core.dataset import Dataset
from fbp_jax.core.outputs import HeldOut
from fbp_jax.maths.calibration import interval_scores, log_losses
from fbp_jax.maths.metrics import Metrics, baseline_metrics, forecast_metrics, score_metrics
from fbp_jax.maths.resampling import bootstrap, unit_totals


class Estimate(NamedTuple):
    value: float
    low: float | None = None  # the 95% interval
    high: float | None = None


class Difference(NamedTuple):
    estimate: Estimate
    p: float


@dataclass(frozen=True)
class Sample:
    """One run's predictions for its test images, whose ratings are `data`."""

    data: Dataset
    outputs: HeldOut

    @property
    def images(self) -> np.ndarray:
        """[N] their rows in the whole dataset."""
        return self.outputs.rows

    def of_group(self, name: str) -> Self:
        rows = self.data.group_rows[name]
        return type(self)(dataclasses.replace(self.data, ratings=None).take(rows), self.outputs.take(rows))

    def metrics(self, weights: np.ndarray | None = None) -> Metrics:
        found, prior = (forecast_metrics(self.data, each, weights) for each in (self.outputs.model, self.outputs.prior))
        majority = baseline_metrics(self.data, self.outputs, weights)["majority_accuracy"]
        if (sampled := self.outputs.sampled_score) is not None:
            found |= {f"sampled_{name}": v for name, v in score_metrics(self.data.scores, sampled, weights).items()}
        return found | {f"prior_{name}": v for name, v in prior.items()} | {"majority_accuracy": majority}

    def per_image(self, prior: bool = False) -> dict[str, np.ndarray]:
        """[N] each measure that a paired test can use, of the model or of its prior alone."""
        forecast, labels = self.outputs.prior if prior else self.outputs.model, self.data.labels
        chances = forecast.probs.astype(np.float64)
        found = {"accuracy": 1.0 * (chances.argmax(1) == labels), "log_loss": log_losses(chances, labels)}
        if forecast.low is not None and forecast.high is not None:
            found["interval_score"] = interval_scores(forecast.low, forecast.high, self.data.scores)
        return found


def count_images(samples: Sequence[Sample]) -> int:
    return len(np.unique(np.concatenate([sample.images for sample in samples])))


def estimate(samples: Sequence[Sample]) -> dict[str, Estimate]:
    """Each metric's mean over the runs. A resampled unit enters every run that was tested on it."""
    units = np.unique(np.concatenate([sample.outputs.unit for sample in samples]))
    places = [np.searchsorted(units, sample.outputs.unit) for sample in samples]

    each = [sample.metrics() for sample in samples]
    shared = [name for name in each[0] if all(name in metrics for metrics in each)]

    def mean_over_runs(weights: np.ndarray) -> Metrics:
        # A run that has none of the drawn images does not count.
        counts = np.array([weights[:, place].any(1) for place in places])
        found = [s.metrics(weights[:, p] + ~c[:, None]) for s, p, c in zip(samples, places, counts, strict=True)]
        return {name: np.average([run[name] for run in found], 0, counts) for name in shared}

    intervals = bootstrap(mean_over_runs, units)
    return {name: Estimate(float(np.mean([run[name] for run in each])), *intervals.get(name, ())) for name in shared}


def pooled_mean(units: np.ndarray, values: np.ndarray) -> Estimate:
    """The mean of `values`, several of which may belong to one unit."""
    ends = bootstrap(lambda weights: {"mean": weights @ values / weights.sum(1)}, units)
    return Estimate(float(values.mean()), *ends.get("mean", ()))


def compare(pairs: Sequence[tuple[Sample, Sample]], prior: bool = False) -> dict[str, Difference]:
    """Each pair's first less its second, or that one's prior, in every measure that all of them have."""
    units = np.concatenate([ours.outputs.unit for ours, _ in pairs])
    measured, found = [(ours.per_image(), theirs.per_image(prior)) for ours, theirs in pairs], {}
    for name in measured[0][0]:
        if all(name in side for pair in measured for side in pair):
            gaps = np.concatenate([ours[name] - theirs[name] for ours, theirs in measured])
            totals = unit_totals(gaps, units)
            p = sign_flip_p(totals.round().astype(int)) if name == "accuracy" else t_test_p(totals)
            found[name] = Difference(pooled_mean(units, gaps), p)
    return found


def sign_flip_p(gains: np.ndarray) -> float:
    """The exact two-sided chance of so large a sum if each whole number's sign were a coin's toss.

    With gains of -1, 0 and 1, as from one run a side, this is McNemar's exact test.
    """
    chances = np.ones(1)  # of each total of the gains that come out positive
    for size, count in zip(*np.unique(np.abs(gains[gains != 0]), return_counts=True), strict=True):
        spread = np.zeros(size * count + 1)
        spread[::size] = stats.binom.pmf(np.arange(count + 1), count, 0.5)
        chances = np.convolve(chances, spread)
    smaller = min(gains[gains > 0].sum(), -gains[gains < 0].sum())
    return min(1.0, 2 * float(chances[: smaller + 1].sum()))


def t_test_p(gaps: np.ndarray) -> float:
    """The two-sided paired t-test. Gaps that are only float32's rounding are no evidence."""
    if len(gaps) < 2 or np.abs(gaps).max() < 1e-5:
        return 1.0
    return float(stats.ttest_1samp(gaps, 0).pvalue)


def holm(p: Sequence[float]) -> np.ndarray:
    """Holm's adjusted p-values, in the order given."""
    order = np.argsort(p)
    adjusted = np.maximum.accumulate(np.asarray(p)[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)]
