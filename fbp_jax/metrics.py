"""Figures of merit. Shares run from 0 to 1, and every image counts once."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fbp_jax.data.dataset import Dataset
from fbp_jax.readout import interval_scores, log_losses

_RESAMPLES = 1000
_CALIBRATION_BINS = 10

Figures = dict[str, float]


def confusion(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """[K, K] counts, with the labels on the rows."""
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes)


def class_figures(labels: np.ndarray, predicted: np.ndarray, classes: int) -> Figures:
    """The paper's four. Precision and F1 are weighted by class size; recall is not, unless there are two classes."""
    counts = confusion(labels, predicted, classes)
    right, actual, called = counts.diagonal(), counts.sum(1), counts.sum(0)
    accuracy, share = right.sum() / len(labels), actual / len(labels)
    return {
        "accuracy": accuracy,
        "precision": share @ (right / np.maximum(called, 1)),
        "recall": accuracy if classes == 2 else (right[actual > 0] / actual[actual > 0]).mean(),
        "f1": share @ (2 * right / np.maximum(actual + called, 1)),
    }


def score_figures(truth: np.ndarray, score: np.ndarray) -> Figures:
    """Pearson's correlation counts as 0 where either side is constant."""
    varies = np.ptp(truth) > 0 and np.ptp(score) > 0
    return {
        "pearson": np.corrcoef(truth, score)[0, 1] if varies else 0.0,
        "mae": np.abs(truth - score).mean(),
        "rmse": np.sqrt(np.square(truth - score).mean()),
    }


def calibration_bins(probs: np.ndarray, labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """[3, 10] in each tenth of confidence: the number of images, their summed confidence, and the number right."""
    confidence = probs[np.arange(len(labels)), predicted]
    which = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    return np.stack([np.bincount(which, w, _CALIBRATION_BINS) for w in (None, confidence, predicted == labels)])


def probability_figures(probs: np.ndarray, labels: np.ndarray, predicted: np.ndarray) -> Figures:
    _, confidence, right = calibration_bins(probs, labels, predicted)
    return {
        "log_loss": log_losses(probs, labels).mean(),
        "ece": np.abs(confidence - right).sum() / len(labels),
    }


def figures(data: Dataset, outputs: Mapping[str, np.ndarray], which: str, rows: Any = slice(None)) -> Figures:
    """For "model" or "prior", all figures; for "before" or "after" the matrix, those of the classes."""
    labels, truth = data.labels[rows], data.scores[rows]
    probs = outputs[{"model": "probs", "prior": "prior_probs"}.get(which, which)][rows]
    predicted = probs.argmax(1)
    found = class_figures(labels, predicted, len(data.scale))
    if which in ("model", "prior"):
        found |= score_figures(truth, outputs["score" if which == "model" else "prior_score"][rows])
        found |= probability_figures(probs, labels, predicted)
    if (prefix := {"model": "", "prior": "prior_"}.get(which)) is not None and f"{prefix}low" in outputs:
        low, high = outputs[f"{prefix}low"][rows], outputs[f"{prefix}high"][rows]
        found |= {
            "coverage": ((low <= truth) & (truth <= high)).mean(),
            "interval_width": (high - low).mean(),
            "interval_score": interval_scores(low, high, truth).mean(),
        }
    return {name: float(value) for name, value in found.items()}


def bootstrap(measure: Callable[[np.ndarray], Figures], count: int) -> dict[str, list[float]]:
    """The 95% interval of each figure, over resamplings of `count` images."""
    rng = np.random.default_rng(0)
    resamples = _RESAMPLES if count <= 10_000 else _RESAMPLES // 5
    draws = [measure(rng.integers(count, size=count)) for _ in range(resamples)]
    found = {name: np.array([draw[name] for draw in draws]) for name in draws[0]}
    for name in found:
        if name.split("_")[-1] == "ece":  # Resampling adds noise, which can only raise a calibration error.
            found[name] = np.maximum(found[name] - found[name].mean() + measure(np.arange(count))[name], 0)
    return {name: np.quantile(values, [0.025, 0.975]).tolist() for name, values in found.items()}


def sample_figures(labels: np.ndarray, outputs: Mapping[str, np.ndarray]) -> dict[str, float | None]:
    """CARD's measures of uncertainty, for a method that draws many labels. None where no image qualifies."""
    predicted = outputs["before"].argmax(1)
    right, certain = predicted == labels, outputs["p_value"] < 0.05
    width = outputs["width"][np.arange(len(labels)), labels]
    samples = {
        "pavpu": right == certain,
        "share_certain": certain,
        "accuracy_certain": right[certain],
        "accuracy_uncertain": right[~certain],
        "width_right": width[right],
        "width_wrong": width[~right],
    }
    of_means = probability_figures(outputs["sample_probs"], labels, predicted)
    found = {name: float(values.mean()) if len(values) else None for name, values in samples.items()}
    return found | {name: float(value) for name, value in of_means.items()}


def summarise(data: Dataset, outputs: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Everything that `metrics.json` says about predictions for the images of `data`."""
    majority_right = outputs["majority"] == data.labels
    summary: dict[str, Any] = {
        "images": len(data),
        "majority_accuracy": float(majority_right.mean()),
        "prior": figures(data, outputs, "prior"),
        "before_matrix": figures(data, outputs, "before"),
        "after_matrix": figures(data, outputs, "after"),
        "model": figures(data, outputs, "model"),
        "intervals": {
            "model": bootstrap(lambda rows: figures(data, outputs, "model", rows), len(data)),
            "prior": bootstrap(lambda rows: figures(data, outputs, "prior", rows), len(data)),
            **bootstrap(lambda rows: {"majority_accuracy": majority_right[rows].mean()}, len(data)),
        },
    }
    if "diverged" in outputs:
        summary["diverged_share"] = float(outputs["diverged"].mean())
    if "p_value" in outputs:
        summary["uncertainty"] = sample_figures(data.labels, outputs)
    if data.groups is not None:
        summary["groups"] = {
            name: {"images": len(rows), "majority_accuracy": float(majority_right[rows].mean())}
            | {which: figures(data, outputs, which, rows) for which in ("model", "prior")}
            for name, rows in data.group_rows.items()
        }
    return summary


def reliability(data: Dataset) -> dict[str, float] | None:
    """How far the panel agrees with itself, if a good share of the images have several votes.

    `icc` is ICC(1, k): the share of the variance of mean scores that is not vote noise. Its square root
    bounds the correlation that any model can reach with those means.
    """
    counts, values = data.votes.sum(1), np.asarray(data.scale.values)
    several = counts >= 2
    if data.kind == "means" or several.sum() < max(10, len(data) / 10) or data.scores.var() == 0:
        return None
    squares = (data.votes * (values - (data.histograms @ values)[:, None]) ** 2).sum()
    noise = squares / (counts - 1).sum() * (1 / counts).mean()
    icc = float(np.clip(1 - noise / data.scores.var(ddof=1), 0, 1))
    return {"median_votes": float(np.median(counts)), "icc": icc, "pearson_ceiling": icc**0.5}
