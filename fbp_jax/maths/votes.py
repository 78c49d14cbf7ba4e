"""One trait's model of the votes: each is the image's value, plus its rater's offset, plus that rater's noise.

A prediction from the picture is the prior on the value. N counts images, and V votes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fbp_jax.core.dataset import Dataset, factorise
from fbp_jax.maths import rater_model
from fbp_jax.maths.rater_model import Raters

_ROUNDS = 4
_KNOTS = 8
_CURVE_VOTES = 40  # The noise at one level is pulled towards the overall noise, as if by this many votes,
_IMAGE_VOTES = 30  # and one image's towards that of its level.
_GUESS_ERROR = 0.5  # how far off the guess at the prediction's error may be, as a share of it


class VoteTable(NamedTuple):
    """A mean counts as one vote, and so do a rater's repeated votes on an image."""

    image: np.ndarray  # [V]
    rater: np.ndarray  # [V] a place in `names`, or -1
    value: np.ndarray  # [V]
    times: np.ndarray  # [V] how many equal votes the row stands for
    names: np.ndarray
    step: float  # between the scale's classes

    def total(self, values: np.ndarray | float, images: int) -> np.ndarray:
        return np.bincount(self.image, self.times * values, images)


class Evidence(NamedTuple):
    """What each image's own votes say about its value, and how good the prediction was."""

    mean: np.ndarray  # [N] their weighted mean, without the raters' offsets
    variance: np.ndarray  # [N] of that mean
    noise: np.ndarray  # [N] the variance of one more vote, by any rater
    error: float  # the variance of the values around the prediction
    shared: float  # the variance of the panel's own mean offset, which no vote can reveal
    curve: np.ndarray  # [2, knots] predicted values, and the variance of a vote there
    raters: Raters | None


def vote_table(data: Dataset, *, raters: bool = True) -> VoteTable:
    values, step = np.asarray(data.scale.values), float(np.diff(data.scale.values).min())
    if data.ratings is None:
        counts = data.votes.astype(float)
        image, place = np.nonzero(counts)
        whole = data.kind == "votes" and (counts % 1 == 0).all()
        columns = (image, values[place], counts[image, place])
        image, value, count = columns if whole else (np.arange(len(data)), data.scores, np.ones(len(data)))
        return VoteTable(image, np.full(len(image), -1), value, count, np.array([]), step)
    image, value = data.ratings.image.astype(np.int64), data.ratings.value.astype(float)
    names, rater = factorise(data.ratings.rater) if raters else (np.array([""]), np.zeros(len(image), int))
    named = (names != "")[rater]
    _, first, pair = np.unique((image * len(names) + rater)[named], return_index=True, return_inverse=True)
    means = np.bincount(pair, value[named]) / np.bincount(pair)
    image, value = np.r_[image[named][first], image[~named]], np.r_[means, value[~named]]
    rater = np.r_[rater[named][first], np.full((~named).sum(), -1)]
    return VoteTable(image, rater, value, np.ones(len(image)), names, step)


def error_guess(predicted: np.ndarray, variance: float) -> float:
    """The variance of the values around a ridge's predictions [N], whose own `variance` is that of a Gaussian process.

    Single votes cannot tell it from the raters' noise. This rule came nearest on SCUT-FBP5500, OMI and London.
    """
    return float((0.6 * variance + 0.11 * predicted.var()) * (1 + 70 / len(predicted)))


def weigh(votes: VoteTable, predicted: np.ndarray, guess: float) -> Evidence:
    """`predicted` [N] must not have seen the image's own votes.

    Its error is told from the raters' noise by images with several votes. As far as there are none, it is
    `guess`.
    """
    images, image = len(predicted), votes.image
    counts, residuals = votes.total(1, images), votes.value - predicted[image]
    squares = np.average(residuals**2, weights=votes.times) + 1e-6 * votes.step**2
    error = _error(votes, residuals, np.full(len(image), 1 / squares), min(guess, 0.9 * squares), images)
    scatter = votes.total((votes.value - (votes.total(votes.value, images) / counts)[image]) ** 2, images)
    # An image with one vote shows its noise only as its distance from the prediction.
    several = counts > 1
    sums, freedom = np.where(several, scatter, votes.total(residuals**2, images) - error), np.maximum(counts - 1, 1)
    curve = _noise_curve(predicted, sums, freedom, floor=0.02 * squares)
    typical = np.interp(predicted, *curve)
    noise = (scatter + _IMAGE_VOTES * typical) / (counts - 1 + _IMAGE_VOTES)

    values, precision, raters = votes.value, 1 / noise[image], None
    for _ in range(_ROUNDS if (votes.rater >= 0).any() else 0):
        # Each vote is judged against what the prediction and the image's other votes say.
        others = (1 / error + votes.total(precision, images))[image] - precision
        reference = ((predicted / error + votes.total(precision * values, images))[image] - precision * values) / others
        raters = rater_model.fit(votes.rater, votes.value, reference, 1 / others, noise[image], votes.step, raters)
        values, precision = raters.corrected, raters.precision
        error = _error(votes, values - predicted[image], precision, min(guess, 0.9 * squares), images)
    total = votes.total(precision, images)
    shared = raters.panel_offset_variance if raters else 0.0
    return Evidence(votes.total(precision * values, images) / total, 1 / total, noise, error, shared, curve, raters)


def _error(votes: VoteTable, residuals: np.ndarray, precision: np.ndarray, guess: float, images: int) -> float:
    """What different votes on one image have in common, beyond the prediction, is the prediction's error."""
    weight, weighted = votes.total(precision, images), precision * residuals
    pairs = weight**2 - votes.total(precision**2, images)
    several = pairs > 1e-6 * weight**2
    each = (votes.total(weighted, images) ** 2 - votes.total(weighted**2, images))[several] / pairs[several]
    error = guess = max(guess, 1e-6 * votes.step**2)
    for _ in range(3):
        trust = (pairs / weight**2)[several] / (2 * (error + 1 / weight[several]) ** 2)
        trust_in_guess = 1 / (_GUESS_ERROR * max(guess, error)) ** 2
        error = max((trust @ each + trust_in_guess * guess) / (trust.sum() + trust_in_guess), 0.2 * min(guess, error))
    return float(error)


def _noise_curve(level: np.ndarray, sums: np.ndarray, freedom: np.ndarray, floor: float) -> np.ndarray:
    """Votes scatter less near the ends of a scale. `sums` [N] of squares have `freedom` [N] degrees."""
    knots = np.quantile(level, (np.arange(_KNOTS) + 0.5) / _KNOTS)
    knots = (knots + np.linspace(level.min(), level.max(), _KNOTS)) / 2 + 1e-9 * np.arange(_KNOTS)
    near = np.array([np.interp(level, knots, one) for one in np.eye(_KNOTS)])
    overall = sums.sum() / freedom.sum()
    return np.array(
        [knots, np.maximum((near @ sums + _CURVE_VOTES * overall) / (near @ freedom + _CURVE_VOTES), floor)]
    )


def overlap(tables: Sequence[VoteTable], rows: Sequence[np.ndarray]) -> np.ndarray:
    """[T, T] the share of two traits' votes that one person cast on one image. `rows` number the images alike."""
    from scipy.sparse import coo_array

    names = factorise(name for table in tables for name in table.names)[1]
    starts, pairs = np.cumsum([0, *(len(table.names) for table in tables)]), []
    for table, own, start in zip(tables, rows, starts, strict=False):
        named = table.rater >= 0
        pairs.append(own[table.image[named]].astype(np.int64) * len(names) + names[start + table.rater[named]])
    column = np.unique(np.concatenate(pairs), return_inverse=True)[1]
    trait = np.repeat(np.arange(len(tables)), [*map(len, pairs)])
    cast = coo_array((np.ones(len(trait)), (trait, column)), shape=(len(tables), len(trait) + 1)).tocsr()
    totals = np.array([table.times.sum() for table in tables])
    return (cast @ cast.T).toarray() / np.sqrt(np.outer(totals, totals))
