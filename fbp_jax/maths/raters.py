"""How each rater's votes compare with everyone else's."""

from typing import Any

import numpy as np

from fbp_jax.core.dataset import Ratings, Scale

COLUMNS = ("rater", "votes", "bias", "bias_margin", "agreement", "correlation", "against_model")


def compare_raters(ratings: Ratings, scale: Scale, predicted: np.ndarray) -> list[dict[str, Any]]:
    """A row of `COLUMNS` for each named rater, the most biased first.

    A vote is set against the mean of the other raters' votes on its image. Where there are none, it is set
    against `predicted` [N], the out-of-fold score, and is left out if that is NaN.
    """
    names, rater = np.unique(ratings.rater, return_inverse=True)
    image, value = ratings.image.astype(np.int64), ratings.value.astype(np.float64)
    pair = np.unique(image * len(names) + rater, return_inverse=True)[1]  # A rater may see an image twice.
    others = np.bincount(image)[image] - np.bincount(pair)[pair]
    total = np.bincount(image, value)[image] - np.bincount(pair, value)[pair]
    reference = np.where(others > 0, total / np.maximum(others, 1), predicted[image])

    values = np.asarray(scale.values)
    # The margin lets a mean that lies halfway between two classes agree with both.
    voted = values[np.searchsorted((values[1:] + values[:-1]) / 2, value)]
    nearest = values[np.searchsorted((values[1:] + values[:-1]) / 2, reference)]
    agrees = np.abs(voted - reference) <= np.abs(nearest - reference) + 1e-9

    rows = []
    by_rater = np.split(np.argsort(rater, kind="stable"), np.bincount(rater).cumsum()[:-1])
    for name, own in zip(names.tolist(), by_rater, strict=True):
        own = own[np.isfinite(reference[own])]
        if not name or not len(own):
            continue
        gaps, varies = value[own] - reference[own], np.ptp(value[own]) > 0 and np.ptp(reference[own]) > 1e-9
        rows.append(
            {
                "rater": name,
                "votes": len(own),
                "bias": gaps.mean(),
                "bias_margin": 1.96 * gaps.std(ddof=1) / len(own) ** 0.5 if len(own) > 2 else None,
                "agreement": agrees[own].mean(),
                "correlation": np.corrcoef(value[own], reference[own])[0, 1] if varies and len(own) > 2 else None,
                "against_model": int((others[own] == 0).sum()),
            }
        )
    # By the bias that is beyond doubt, so that a rater with three votes does not head the list by chance.
    return sorted(rows, key=lambda r: np.inf if r["bias_margin"] is None else r["bias_margin"] - abs(r["bias"]))
