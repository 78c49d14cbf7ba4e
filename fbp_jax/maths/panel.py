"""Predicting a panel from frozen features: a ridge regression, and small heads on its held-out predictions.

Several traits share the ridge's decomposition, and their scores borrow strength from each other.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fbp_jax.core.dataset import Dataset
from fbp_jax.maths import expansion
from fbp_jax.maths.heads import LINEAR, SOFTMAX, cross_fit, fit_once
from fbp_jax.maths.ridge import Fit, Ridge
from fbp_jax.maths.votes import error_guess, vote_table, weigh

_KNOTS = np.linspace(-2, 2, 5, dtype=np.float32)  # in standard deviations of the scores
_ROUNDS = 3  # between the raters and the ridge
_MOSTLY_RATED = 0.9  # A trait that was rated on fewer of the images is fitted alone.
_IMAGES_A_TRAIT = 10  # With fewer, how the traits go together is mostly chance.


class Settings(NamedTuple):
    components: int
    difficulty: bool
    raters: bool
    cross_fit_votes: bool  # whether the held-out vote shares must be held out from their head too


class TraitFit(NamedTuple):
    variables: dict[str, Any]
    held_out: np.ndarray  # [n, ...] the logits of each class's winning and of its votes, the score, the difficulty


def head_inputs(estimates: Any) -> Any:
    """From the ridge's estimates [B, 1 + K], a standardised score and then a histogram, in NumPy or JAX."""
    xp, score, histogram = estimates.__array_namespace__(), estimates[:, :1], 4 * estimates[:, 1:]
    bumps = xp.exp(-((score - _KNOTS) ** 2))
    # The products let each class's share matter only in the range of scores where it tells something.
    products = bumps[:, :, None] * (histogram - histogram.mean(1, keepdims=True))[:, None]
    return xp.concat([xp.ones_like(score), 4 * score, histogram, bumps, products.reshape(score.shape[0], -1)], axis=1)


def fit(
    features: np.ndarray, unit: np.ndarray, traits: Sequence[tuple[Dataset, np.ndarray]], settings: Settings
) -> list[TraitFit]:
    """Each trait is its ratings, and their images' rows in `features` [N, D] and `unit` [N]."""
    rated = len(np.unique(np.concatenate([rows for _, rows in traits])))
    common = [number for number, (_, rows) in enumerate(traits) if len(rows) >= _MOSTLY_RATED * rated]
    groups = [common, *([number] for number in range(len(traits)) if number not in common)]
    found: dict[int, TraitFit] = {}
    for group in filter(None, groups):
        found |= zip(group, _fit_together(features, unit, [traits[number] for number in group], settings), strict=True)
    return [found[number] for number in range(len(traits))]


def _fit_together(
    features: np.ndarray, unit: np.ndarray, traits: Sequence[tuple[Dataset, np.ndarray]], settings: Settings
) -> list[TraitFit]:
    rows = np.unique(np.concatenate([own for _, own in traits]))
    unit, places = unit[rows], [np.searchsorted(rows, own) for _, own in traits]
    datasets = [data for data, _ in traits]
    tables = [vote_table(data, raters=settings.raters) for data in datasets]

    def side_by_side(columns: Sequence[np.ndarray]) -> np.ndarray:
        """Each trait's column or columns, with their mean where an image was not rated."""
        whole = [np.tile(np.mean(own, 0), (len(rows), 1)) for own in columns]
        for filled, own, place in zip(whole, columns, places, strict=True):
            filled[place] = own.reshape(len(place), -1)
        return np.hstack(whole)

    # Before the pictures have a say, every image is expected at the mean.
    evidence = [
        weigh(table, np.full(len(data), data.scores.mean()), 0.3 * data.scores.var())
        for table, data in zip(tables, datasets, strict=True)
    ]
    variables, factor = expansion.fit(features, rows, settings.components)
    weight = side_by_side([1 / (1 + each.variance / (0.3 * each.error)) for each in evidence]).mean(1)
    ridge = Ridge(
        lambda some: expansion.expand(variables, features[rows[some]].astype(np.float32)) * factor, weight, unit
    )

    centres, spreads = np.array([(data.scores.mean(), data.scores.std() + 1e-9) for data in datasets]).T
    for _ in range(_ROUNDS if any(each.raters for each in evidence) else 1):
        targets = (side_by_side([each.mean for each in evidence]) - centres) / spreads
        scores = _fit_scores(ridge, targets, places)
        predicted = scores.held_out * spreads + centres
        guesses = [
            error_guess(predicted[place, t], scores.variance[t] * spreads[t] ** 2) for t, place in enumerate(places)
        ]
        evidence = [weigh(tables[t], predicted[place, t], guesses[t]) for t, place in enumerate(places)]
    histograms = ridge.fit(side_by_side([data.histograms for data in datasets]))

    fits, misses, ends = [], [], np.cumsum([len(data.scale) for data in datasets])
    for t, (data, place) in enumerate(zip(datasets, places, strict=True)):
        columns = slice(ends[t] - len(data.scale), ends[t])
        estimates = np.column_stack([scores.held_out[place, t], histograms.held_out[place, columns]])
        head, outputs = _fit_heads(data, head_inputs(estimates.astype(float)), evidence[t].mean, unit[place], settings)
        score = outputs[:, -1].clip(*data.score_range)
        final, counts = weigh(tables[t], score, guesses[t]), data.panel_sizes
        misses.append(np.abs(data.scores - score) / np.sqrt(final.error + np.interp(score, *final.curve) / counts))
        of_votes = {"error": final.error + final.shared, "curve": final.curve, "guess": guesses[t]}
        of_votes["variance"] = scores.variance[t] * spreads[t] ** 2
        own = {
            "centre": ridge.centre / factor,
            "weights": np.column_stack([scores.weights[:, t], histograms.weights[:, columns]]) * factor[:, None],
            "offset": np.r_[scores.offset[t], histograms.offset[columns]],
            "head": head,
            "score_range": data.score_range,
            "votes": of_votes | {"panel_size": np.median(counts), "by_mean": data.classes_are_of_means},
        }
        fits.append(TraitFit(variables | own, outputs))
    if not settings.difficulty:
        return fits

    difficulty = ridge.fit(side_by_side([miss / (miss.mean() + 1e-9) for miss in misses]))
    for t, (own, outputs) in enumerate(fits):
        own["weights"] = np.column_stack([own["weights"], difficulty.weights[:, t] * factor])
        own["offset"] = np.r_[own["offset"], difficulty.offset[t]]
        fits[t] = TraitFit(own, np.column_stack([outputs, difficulty.held_out[places[t], t]]))
    return fits


def _fit_scores(ridge: Ridge, targets: np.ndarray, places: Sequence[np.ndarray]) -> Fit:
    """The mean of two fits of `targets` [N, T]: trait by trait, and of the mixtures that stand out from their noise.

    Each mixture gets a penalty of its own, so what many traits share is fitted with the votes of them all.
    """
    count, traits = targets.shape
    inverse = np.linalg.inv(targets.T @ targets / count + 0.05 * np.eye(traits))
    from_others = targets - targets @ inverse / inverse.diagonal()
    for t, place in enumerate(places):  # An image's missing rating is filled in from its other traits.
        missing = np.setdiff1d(np.arange(count), place)
        targets[missing, t] = from_others[missing, t]
    apart = ridge.fit(targets)
    if traits == 1 or count < _IMAGES_A_TRAIT * traits:
        return apart
    noise = np.cov((targets - apart.held_out).T)
    whiten = np.linalg.inv(np.linalg.cholesky(0.9 * noise + np.diag(0.1 * noise.diagonal() + 1e-9))).T
    mix = whiten @ np.linalg.eigh(np.cov((targets @ whiten).T))[1]
    mixed, unmix = ridge.fit(targets @ mix), np.linalg.inv(mix)
    weights, offset, held_out = (
        (alone + together @ unmix) / 2 for alone, together in zip(apart[:3], mixed[:3], strict=True)
    )
    return Fit(weights, offset, held_out, (apart.variance + mixed.variance @ unmix**2) / 2)


def _fit_heads(
    data: Dataset, inputs: np.ndarray, values: np.ndarray, unit: np.ndarray, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients, and held-out outputs, for the majority class, the vote shares and the score."""
    votes, classes = data.votes.sum(1), len(data.scale)
    weight = 3 * votes / (votes + 2)  # 1 for a single vote, and at most 3
    if data.classes_are_of_means:  # The score's own distribution gives each class's chance.
        of_class = np.zeros((inputs.shape[1], classes)), np.zeros((len(data), classes))
    else:
        of_class = cross_fit(SOFTMAX, inputs, np.eye(classes)[data.labels], np.ones(len(data)), unit)
    if settings.cross_fit_votes:
        of_votes = cross_fit(SOFTMAX, inputs, data.histograms, weight, unit)
    else:
        of_votes = fit_once(SOFTMAX, inputs, data.histograms, weight)
    head, outputs = zip(of_class, of_votes, cross_fit(LINEAR, inputs, values[:, None], weight, unit), strict=True)
    return np.hstack(head), np.hstack(outputs)
