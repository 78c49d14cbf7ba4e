"""Figures of merit. Shares run from 0 to 1, and every image counts once."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fbp_jax.core.dataset import Dataset
from fbp_jax.maths.resampling import bootstrap
from fbp_jax.parts.readouts import interval_scores, log_losses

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
    """For "model" or "prior", all figures; for "samples", or "before" or "after" the matrix, those of the classes."""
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
    majority_right, unit = outputs["majority"] == data.labels, outputs["unit"]
    gains = 1.0 * (outputs["prior_probs"].argmax(1) == data.labels) - majority_right
    summary: dict[str, Any] = {
        "images": len(data),
        "units": len(np.unique(unit)),
        "majority_accuracy": float(majority_right.mean()),
        "prior": figures(data, outputs, "prior"),
        "before_matrix": figures(data, outputs, "before"),
        "after_matrix": figures(data, outputs, "after"),
        "model": figures(data, outputs, "model"),
        "intervals": {
            "model": bootstrap(lambda rows: figures(data, outputs, "model", rows), unit),
            "prior": bootstrap(lambda rows: figures(data, outputs, "prior", rows), unit),
            **bootstrap(lambda r: {"majority_accuracy": majority_right[r].mean(), "prior_gain": gains[r].mean()}, unit),
        },
    }
    if "samples" in outputs:
        summary["diffusion"] = figures(data, outputs, "samples")
    if "diverged" in outputs:
        summary["diverged_share"] = float(outputs["diverged"].mean())
    if "p_value" in outputs:
        summary["uncertainty"] = sample_figures(data.labels, outputs)
    if data.groups is not None:
        members = {str(name): np.flatnonzero(data.groups == name) for name in np.unique(data.groups)}
        summary["groups"] = {
            name: {"images": len(rows), "majority_accuracy": float(majority_right[rows].mean())}
            | {which: figures(data, outputs, which, rows) for which in ("model", "prior")}
            for name, rows in members.items()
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
