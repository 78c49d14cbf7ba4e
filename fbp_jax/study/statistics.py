"""Figures over folds and seeds, with intervals and paired tests.

The image is the unit throughout: one that several runs were tested on is one piece of evidence, not several.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import stats

from fbp_jax import metrics
from fbp_jax.data.dataset import Dataset
from fbp_jax.readout import interval_scores, log_losses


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
    outputs: Mapping[str, np.ndarray]

    @property
    def images(self) -> np.ndarray:
        """[N] their rows in the whole dataset."""
        return self.outputs["rows"]

    def of_group(self, name: str) -> Self:
        rows = self.data.group_rows[name]
        return type(self)(self.data.take(rows), {key: column[rows] for key, column in self.outputs.items()})

    def figures(self, rows: np.ndarray | slice = slice(None)) -> metrics.Figures:
        found = metrics.figures(self.data, self.outputs, "model", rows)
        prior = metrics.figures(self.data, self.outputs, "prior", rows)
        majority = float((self.outputs["majority"][rows] == self.data.labels[rows]).mean())
        return found | {f"prior_{name}": v for name, v in prior.items()} | {"majority_accuracy": majority}

    def per_image(self, prefix: str) -> dict[str, np.ndarray]:
        """[N] each measure that a paired test can use. The prefix "prior_" gives the prior's."""
        chances, labels = self.outputs[f"{prefix}probs"].astype(np.float64), self.data.labels
        found = {"accuracy": 1.0 * (chances.argmax(1) == labels), "log_loss": log_losses(chances, labels)}
        if f"{prefix}low" in self.outputs:
            ends = self.outputs[f"{prefix}low"], self.outputs[f"{prefix}high"]
            found["interval_score"] = interval_scores(*ends, self.data.scores)
        return found


def count_images(samples: Sequence[Sample]) -> int:
    return len(np.unique(np.concatenate([sample.images for sample in samples])))


def estimate(samples: Sequence[Sample]) -> dict[str, Estimate]:
    """Each figure's mean over the runs. A resampled image enters every run that was tested on it."""
    images = np.unique(np.concatenate([sample.images for sample in samples]))
    places = [np.searchsorted(images, sample.images) for sample in samples]

    each = [sample.figures() for sample in samples]
    shared = [name for name in each[0] if all(name in figures for figures in each)]

    def mean_over_runs(drawn: np.ndarray) -> metrics.Figures:
        times = np.bincount(drawn, minlength=len(images))
        chosen = [np.repeat(np.arange(len(place)), times[place]) for place in places]
        found = [sample.figures(rows) for sample, rows in zip(samples, chosen, strict=True) if len(rows)]
        return {name: sum(figures[name] for figures in found) / len(found) for name in shared}

    intervals = metrics.bootstrap(mean_over_runs, len(images))
    return {name: Estimate(v, *intervals[name]) for name, v in mean_over_runs(np.arange(len(images))).items()}


def pooled_mean(images: np.ndarray, values: np.ndarray) -> Estimate:
    """The mean of `values`, several of which may belong to one image."""
    image = np.unique(images, return_inverse=True)[1]
    counts, totals = np.bincount(image), np.bincount(image, values)
    ends = metrics.bootstrap(lambda rows: {"mean": totals[rows].sum() / counts[rows].sum()}, len(counts))
    return Estimate(float(totals.sum() / counts.sum()), *ends["mean"])


def compare(pairs: Sequence[tuple[Sample, Sample]], prefix: str = "") -> dict[str, Difference]:
    """Each pair's first less its second's outputs with this prefix, in every measure that all of them have."""
    images = np.concatenate([ours.images for ours, _ in pairs])
    measured, found = [(ours.per_image(""), theirs.per_image(prefix)) for ours, theirs in pairs], {}
    for name in measured[0][0]:
        if all(name in side for pair in measured for side in pair):
            gaps = np.concatenate([ours[name] - theirs[name] for ours, theirs in measured])
            totals = np.bincount(np.unique(images, return_inverse=True)[1], gaps)
            p = sign_flip_p(totals.round().astype(int)) if name == "accuracy" else t_test_p(totals)
            found[name] = Difference(pooled_mean(images, gaps), p)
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
