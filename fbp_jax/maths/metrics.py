"""Metrics. Shares run from 0 to 1, and every image counts once."""

from functools import partial
from typing import Any

import numpy as np

from fbp_jax.core.dataset import Dataset
from fbp_jax.core.outputs import Forecast, HeldOut
from fbp_jax.maths.calibration import interval_scores, log_losses
from fbp_jax.maths.resampling import bootstrap

_CALIBRATION_BINS = 10

Metrics = dict[str, float]


def confusion(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """[K, K] counts, with the labels on the rows."""
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes)


def class_metrics(labels: np.ndarray, predicted: np.ndarray, classes: int) -> Metrics:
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


def score_metrics(truth: np.ndarray, score: np.ndarray) -> Metrics:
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


def probability_metrics(probs: np.ndarray, labels: np.ndarray, predicted: np.ndarray) -> Metrics:
    _, confidence, right = calibration_bins(probs, labels, predicted)
    return {
        "log_loss": log_losses(probs, labels).mean(),
        "ece": np.abs(confidence - right).sum() / len(labels),
    }


def forecast_metrics(data: Dataset, forecast: Forecast, rows: Any = slice(None)) -> Metrics:
    labels, truth, probs = data.labels[rows], data.scores[rows], forecast.probs[rows]
    predicted = probs.argmax(1)
    found = class_metrics(labels, predicted, len(data.scale)) | score_metrics(truth, forecast.score[rows])
    found |= probability_metrics(probs, labels, predicted)
    if forecast.low is not None and forecast.high is not None:
        low, high = forecast.low[rows], forecast.high[rows]
        found |= {
            "coverage": ((low <= truth) & (truth <= high)).mean(),
            "interval_width": (high - low).mean(),
            "interval_score": interval_scores(low, high, truth).mean(),
        }
    return {name: float(value) for name, value in found.items()}


def sample_metrics(
    labels: np.ndarray, predicted: np.ndarray, probs: np.ndarray, width: np.ndarray, p_value: np.ndarray
) -> dict[str, float | None]:
    """CARD's measures of uncertainty, for a method that draws many labels. None where no image qualifies."""
    right, certain = predicted == labels, p_value < 0.05
    width = width[np.arange(len(labels)), labels]
    samples = {
        "pavpu": right == certain,
        "share_certain": certain,
        "accuracy_certain": right[certain],
        "accuracy_uncertain": right[~certain],
        "width_right": width[right],
        "width_wrong": width[~right],
    }
    found = {name: float(values.mean()) if len(values) else None for name, values in samples.items()}
    return found | {name: float(value) for name, value in probability_metrics(probs, labels, predicted).items()}


def summarise(data: Dataset, outputs: HeldOut) -> dict[str, Any]:
    """Everything that `metrics.json` says about the outputs for the images of `data`."""
    majority_right, unit = outputs.majority == data.labels, outputs.unit
    gains = 1.0 * (outputs.prior_probs.argmax(1) == data.labels) - majority_right
    forecasts = {"prior": outputs.prior, "model": outputs.model}
    steps = {"diffusion": outputs.samples, "before_matrix": outputs.before, "after_matrix": outputs.after}

    def of_rows(rows: np.ndarray) -> dict[str, Any]:
        found = {"images": len(rows), "majority_accuracy": float(majority_right[rows].mean())}
        return found | {name: forecast_metrics(data, forecast, rows) for name, forecast in forecasts.items()}

    summary = of_rows(np.arange(len(data))) | {"units": len(np.unique(unit))}
    for name, probs in steps.items():
        if probs is not None:
            summary[name] = class_metrics(data.labels, probs.argmax(1), len(data.scale))
    summary["intervals"] = {
        **{name: bootstrap(partial(forecast_metrics, data, forecast), unit) for name, forecast in forecasts.items()},
        **bootstrap(lambda r: {"majority_accuracy": majority_right[r].mean(), "prior_gain": gains[r].mean()}, unit),
    }
    if outputs.diverged is not None:
        summary["diverged_share"] = float(outputs.diverged.mean())
    if outputs.sample_probs is not None and outputs.width is not None and outputs.p_value is not None:
        of_samples = outputs.before.argmax(1), outputs.sample_probs, outputs.width, outputs.p_value
        summary["uncertainty"] = sample_metrics(data.labels, *of_samples)
    if data.groups is not None:
        summary["groups"] = {name: of_rows(rows) for name, rows in data.group_rows.items()}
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
