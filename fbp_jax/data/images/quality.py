"""Noticing grey and blurred photos, which a model that never saw any scores too high."""

from collections.abc import Iterable, Mapping

import numpy as np

_RARE = 0.02  # What no more than this share of the training images shows, the model has not learned.
_MARGINS = {"colour": 0.6, "detail": 0.8}  # times the value of those images
_WARNINGS = {"colour": "grey, unlike the training images", "detail": "more blurred than the training images"}


def measure(pixels: np.ndarray) -> dict[str, float]:
    """How much colour and fine detail the middle of a framed photo has, whatever its contrast."""
    import cv2

    margin = len(pixels) // 4
    middle = pixels[margin:-margin, margin:-margin].astype(np.float32)
    # The colours of a grey or tinted photo lie on a line, so they have no second principal component.
    variances = np.abs(np.linalg.eigvalsh(np.cov(middle.reshape(-1, 3).T)))
    grey = cv2.cvtColor(middle, cv2.COLOR_RGB2GRAY)
    fine, medium, coarse = (cv2.GaussianBlur(grey, (0, 0), sigma) for sigma in (0.7, 1.5, 3))
    return {
        "colour": round(float(np.sqrt(variances[1] / (variances.sum() + 1))), 4),
        "detail": round(float((grey - fine).std() / ((medium - coarse).std() + 1e-3)), 4),
    }


def learn_limits(training_images: Iterable[np.ndarray]) -> dict[str, float]:
    found = [measure(pixels) for pixels in training_images]
    return {name: margin * float(np.quantile([f[name] for f in found], _RARE)) for name, margin in _MARGINS.items()}


def warnings(pixels: np.ndarray, limits: Mapping[str, float]) -> list[str]:
    found = measure(pixels)
    return [_WARNINGS[name] for name, limit in limits.items() if found[name] < limit]
