"""Noticing grey and blurred photos, which a model that never saw any scores too high."""

from collections.abc import Mapping

import numpy as np

_RARE = 0.02  # What no more than this share of the training images shows, the model has not learned.
MEASURES = ("colour", "detail")
_MARGINS = np.array([0.6, 0.8])  # times the measures of those images
_WARNINGS = {"colour": "grey, unlike the training images", "detail": "more blurred than the training images"}


def measure(pixels: np.ndarray) -> np.ndarray:
    """How much colour and fine detail the middle of a framed photo has, whatever its contrast."""
    import cv2

    margin = len(pixels) // 4
    middle = pixels[margin:-margin, margin:-margin].astype(np.float32)
    # The colours of a grey or tinted photo lie on a line, so they have no second principal component.
    variances = np.abs(np.linalg.eigvalsh(np.cov(middle.reshape(-1, 3).T)))
    grey = cv2.cvtColor(middle, cv2.COLOR_RGB2GRAY)
    fine, medium, coarse = (cv2.GaussianBlur(grey, (0, 0), sigma) for sigma in (0.7, 1.5, 3))
    colour = np.sqrt(variances[1] / (variances.sum() + 1))
    return np.array([colour, (grey - fine).std() / ((medium - coarse).std() + 1e-3)]).round(4)


def learn_limits(measures: np.ndarray) -> dict[str, float]:
    """From those of the training images, [N, 2]."""
    return dict(zip(MEASURES, (_MARGINS * np.quantile(measures, _RARE, axis=0)).tolist(), strict=True))


def warnings(measures: np.ndarray, limits: Mapping[str, float]) -> list[str]:
    return [_WARNINGS[name] for name, value in zip(MEASURES, measures, strict=True) if value < limits.get(name, 0)]
