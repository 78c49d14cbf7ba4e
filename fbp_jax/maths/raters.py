"""How each rater's votes compare with everyone else's."""

from typing import Any

import numpy as np
from scipy.special import bdtrc, stdtrit

from fbp_jax.core.dataset import Ratings, Scale, factorise
from fbp_jax.maths.rater_model import Raters

COLUMNS = ("rater", "votes", "bias", "bias_margin", "agreement", "correlation", "against_model", "weight", "note")

_POOLED_VOTES = 4  # A rater's scatter is pulled towards everyone's, as if by this many votes.
_ONE_ANSWER = 0.9  # of a rater's votes


def compare_raters(ratings: Ratings, scale: Scale, predicted: np.ndarray) -> list[dict[str, Any]]:
    """A row for each named rater, the most biased first.

    A vote is set against the mean of the other raters' votes on its image. Where there are none, it is set
    against `predicted` [N], the out-of-fold score, and is left out if that is NaN.
    """
    names, rater = factorise(ratings.rater)
    image, value = ratings.image.astype(np.int64), ratings.value.astype(np.float64)
    pair = np.unique(image * len(names) + rater, return_inverse=True)[1]  # A rater may see an image twice.
    others = np.bincount(image)[image] - np.bincount(pair)[pair]
    total = np.bincount(image, value)[image] - np.bincount(pair, value)[pair]
    reference = np.where(others > 0, total / np.maximum(others, 1), predicted[image])
    gaps, values = value - reference, np.asarray(scale.values)
    # The margin lets a mean that lies halfway between two classes agree with both.
    agrees = (
        np.abs(values[scale.nearest(value)] - reference) <= np.abs(values[scale.nearest(reference)] - reference) + 1e-9
    )
    _, answer, times = np.unique(value, return_inverse=True, return_counts=True)

    by_rater = np.split(np.argsort(rater, kind="stable"), np.bincount(rater).cumsum()[:-1])
    kept = {str(name): own[np.isfinite(gaps[own])] for name, own in zip(names, by_rater, strict=True) if name}
    kept = {name: own for name, own in kept.items() if len(own)}
    squares = {name: len(own) * gaps[own].var() for name, own in kept.items()}
    freedom = sum(len(own) - 1 for own in kept.values())
    pooled = sum(squares.values()) / freedom if freedom >= 20 else np.nanmean(gaps**2)

    rows = []
    for name, own in kept.items():
        count, freedom = len(own), len(own) - 1 + _POOLED_VOTES
        variance = (squares[name] + _POOLED_VOTES * pooled) / freedom
        varies = count > 2 and np.ptp(value[own]) > 0 and np.ptp(reference[own]) > 1e-9
        answers, counts = np.unique(answer[own], return_counts=True)
        # How often a rater like the others would repeat that answer so much, after giving it once.
        usual = (times[answers[counts.argmax()]] - counts.max() + 1) / (len(value) - count + 2)
        by_chance = bdtrc(counts.max() - 2, count - 1, min(usual, 1)) if counts.max() > 3 else 1
        rows.append(
            {
                "rater": name,
                "votes": count,
                "bias": gaps[own].mean(),
                "bias_margin": stdtrit(freedom, 0.975) * (variance / count) ** 0.5,
                "agreement": agrees[own].mean(),
                "correlation": np.corrcoef(value[own], reference[own])[0, 1] if varies else None,
                "against_model": int((others[own] == 0).sum()),
                "note": "one answer" if counts.max() >= _ONE_ANSWER * count and by_chance < 0.005 else "",
            }
        )
    # By the bias that is beyond doubt, so that a rater with three votes does not head the list by chance.
    return sorted(rows, key=lambda row: (row["bias_margin"] - abs(row["bias"]), row["rater"]))


def with_weights(rows: list[dict[str, Any]], names: np.ndarray, model: Raters) -> list[dict[str, Any]]:
    """The rows with what the model of the votes makes of each rater. Those with a note come first."""
    places = {name: place for place, name in enumerate(names[: len(model.weight)])}
    for row in rows:
        place = places.get(row["rater"])
        row["weight"] = 1.0 if place is None else model.weight[place]
        if place is not None and model.careless[place] > 0.9:
            row["note"] = row["note"] or "ignores the images"
    return sorted(rows, key=lambda row: not row["note"])
