"""Metrics. Shares run from 0 to 1.

`weights` is [N] for the number of times that each image counts, or [B, N] for B resamplings at once.
"""

import dataclasses
from functools import partial
from typing import Any

import numpy as np

from fbp_jax.core.dataset import Dataset
from fbp_jax.core.outputs import Forecast, HeldOut
from fbp_jax.maths.calibration import interval_scores, log_losses
from fbp_jax.maths.resampling import bootstrap

_CALIBRATION_BINS = 10

Metrics = dict[str, Any]  # numbers, or [B] of them


def confusion(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """[K, K] counts, with the labels on the rows."""
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes)


def _mean(values: np.ndarray, weights: np.ndarray | None) -> Any:
    if weights is None:
        return values.mean(0, dtype=float)
    return (weights / weights.sum(-1, keepdims=True)) @ values.astype(float)


def class_metrics(
    labels: np.ndarray, predicted: np.ndarray, classes: int, weights: np.ndarray | None = None
) -> Metrics:
    """The paper's four. Precision and F1 are weighted by class size; recall is not, unless there are two classes."""
    labelled, chosen = np.eye(classes)[labels], np.eye(classes)[predicted]
    right, actual, called = (_mean(values, weights) for values in (labelled * chosen, labelled, chosen))
    recall = (right / np.maximum(actual, 1e-12)).sum(-1) / (actual > 0).sum(-1)
    return {
        "accuracy": right.sum(-1),
        "precision": (actual * right / np.maximum(called, 1e-12)).sum(-1),
        "recall": right.sum(-1) if classes == 2 else recall,
        "f1": (actual * 2 * right / np.maximum(actual + called, 1e-12)).sum(-1),
    }


def _correlation(x: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> Any:
    """Pearson's. It counts as 0 where either side is constant."""
    x, y = x - x.mean(dtype=float), y - y.mean(dtype=float)
    mean_x, mean_y, xx, yy, xy = (_mean(values, weights) for values in (x, y, x * x, y * y, x * y))
    spread = (xx - mean_x**2) * (yy - mean_y**2)
    return np.where(spread > 1e-20, (xy - mean_x * mean_y) / np.sqrt(np.maximum(spread, 1e-20)), 0).clip(-1, 1)[()]


def _ranks(values: np.ndarray) -> np.ndarray:
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[place]


def score_metrics(truth: np.ndarray, score: np.ndarray, weights: np.ndarray | None = None) -> Metrics:
    return {
        "pearson": _correlation(truth, score, weights),
        "spearman": _correlation(_ranks(truth), _ranks(score), weights),
        "mae": _mean(np.abs(truth - score), weights),
        "rmse": np.sqrt(_mean(np.square(truth - score), weights)),
    }


def calibration_bins(probs: np.ndarray, labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """[3, N, 10] in the tenth of confidence that each image falls in: 1, its confidence, and whether it is right."""
    confidence = probs[np.arange(len(labels)), predicted]
    which = np.eye(_CALIBRATION_BINS)[np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)]
    return np.stack([which, which * confidence[:, None], which * (predicted == labels)[:, None]])


def probability_metrics(
    probs: np.ndarray, labels: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None
) -> Metrics:
    _, confidence, right = calibration_bins(probs, labels, predicted)
    return {
        "log_loss": _mean(log_losses(probs, labels), weights),
        "ece": np.abs(_mean(confidence - right, weights)).sum(-1),
    }


def vote_log_losses(shares: np.ndarray, data: Dataset) -> np.ndarray:
    """[N] of the predicted shares [N, K], for one of each image's votes."""
    return -(data.histograms * np.log(np.maximum(shares, 1e-12))).sum(1)


def forecast_metrics(data: Dataset, forecast: Forecast, weights: np.ndarray | None = None) -> Metrics:
    labels, truth, predicted = data.labels, data.scores, forecast.probs.argmax(1)
    found = class_metrics(labels, predicted, len(data.scale), weights) | score_metrics(truth, forecast.score, weights)
    found |= probability_metrics(forecast.probs, labels, predicted, weights)
    if forecast.votes is not None and data.kind == "votes":
        found["vote_log_loss"] = _mean(vote_log_losses(forecast.votes, data), weights)
    if (low := forecast.low) is not None and (high := forecast.high) is not None:
        found |= {
            "coverage": _mean((low <= truth) & (truth <= high), weights),
            "interval_width": _mean(high - low, weights),
            "interval_score": _mean(interval_scores(low, high, truth), weights),
        }
    return found


def baseline_metrics(data: Dataset, outputs: HeldOut, weights: np.ndarray | None = None) -> Metrics:
    """Of answers that ignore the picture, and the prior's gain over one of them."""
    majority, prior = outputs.majority == data.labels, outputs.prior_probs.argmax(1) == data.labels
    found = {"majority_accuracy": _mean(majority, weights), "prior_gain": _mean(1.0 * prior - majority, weights)}
    if outputs.constant is not None:
        found["constant_mae"] = _mean(np.abs(data.scores - outputs.constant), weights)
    return found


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
    unit, steps = outputs.unit, {"diffusion": outputs.samples, "before_matrix": outputs.before}

    def measure(data: Dataset, outputs: HeldOut) -> dict[str, Any]:
        found = {"model": forecast_metrics(data, outputs.model), "prior": forecast_metrics(data, outputs.prior)}
        return {"images": len(data)} | baseline_metrics(data, outputs) | found

    data = dataclasses.replace(data, ratings=None)  # Taking a group's single votes would be slow, and of no use.
    summary: dict[str, Any] = measure(data, outputs) | {"units": len(np.unique(unit))}
    for name, probs in (steps | {"after_matrix": outputs.after}).items():
        if probs is not None:
            summary[name] = class_metrics(data.labels, probs.argmax(1), len(data.scale))
    if outputs.sampled_score is not None:
        summary["diffusion"] |= score_metrics(data.scores, outputs.sampled_score)
    if outputs.sampled_votes is not None and data.kind == "votes":
        summary["diffusion"]["vote_log_loss"] = _mean(vote_log_losses(outputs.sampled_votes, data), None)
    summary["intervals"] = {
        "model": bootstrap(partial(forecast_metrics, data, outputs.model), unit),
        "prior": bootstrap(partial(forecast_metrics, data, outputs.prior), unit),
        **bootstrap(partial(baseline_metrics, data, outputs), unit),
    }
    if outputs.diverged is not None:
        summary["diverged_share"] = float(outputs.diverged.mean())
    if outputs.sample_probs is not None and outputs.width is not None and outputs.p_value is not None:
        of_samples = outputs.before.argmax(1), outputs.sample_probs, outputs.width, outputs.p_value
        summary["uncertainty"] = sample_metrics(data.labels, *of_samples)
    if data.groups is not None:
        summary["groups"] = {
            name: measure(data.take(rows), outputs.take(rows)) for name, rows in data.group_rows.items()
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
