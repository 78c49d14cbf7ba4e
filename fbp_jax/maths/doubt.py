"""Which class a very large panel would choose, given an image's votes and predictions that did not see them.

Two views are pooled. In one, the predicted probabilities are a few more votes beside the real ones. In the
other, each image has a hidden position on the scale: what the predicted score says, plus the predictor's
error. A vote is that position plus the rater's noise, cut into classes, or now and then a slip to any class.
Positions are in units in which the error and the noise together have variance 1.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, ndtr, ndtri, softmax

_PREDICTION_VOTES = 10
_RARE = 1 / 3  # of an even share of the votes
_MOST_BENEFIT = 10
_USUAL_ERROR = 0.3  # the predictor's share of that variance, where no image has two votes to tell it by
_ERRORS = np.linspace(0.05, 0.95, 19)
_SHAPE_VOTES = 30  # The bell shape of an image's votes counts as this many, so that more can overrule it.
_POSITIONS = 128
_MOST_FITTED = 20_000  # images
_BLOCK = 2000


class _Panel(NamedTuple):
    slope: float  # of the position, on the standardised score
    slips: float
    cuts: np.ndarray  # [K - 1]

    def chances(self, positions: np.ndarray, noise: float) -> np.ndarray:
        """[N, K] of one vote, given the variance of its noise."""
        below = ndtr((self.cuts - positions[:, None]) / noise**0.5)
        return (1 - self.slips) * np.diff(below, prepend=0, append=1) + self.slips / (len(self.cuts) + 1)


def majority_chances(votes: np.ndarray, probs: np.ndarray, score: np.ndarray) -> np.ndarray:
    """[N, K] the chance that each class is the favourite, from `votes`, `probs` [N, K] and `score` [N]."""
    votes = votes.astype(np.float64)
    total = votes.sum(1, keepdims=True)
    by_classes = _largest_share(votes + _PREDICTION_VOTES * probs)
    # Only the position lets votes for 2 and 4 speak for 3, so it weighs more as the votes grow in number.
    weight = 2 / (2 + total)
    pooled = by_classes**weight * _by_position(votes, score.astype(np.float64)) ** (1 - weight)
    pooled *= _benefit_of_doubt(votes / total) ** (votes / total**2)
    return pooled / pooled.sum(1, keepdims=True)


def _benefit_of_doubt(histograms: np.ndarray) -> np.ndarray:
    """[K] a factor on the odds of a class for an image that was voted into it.

    A predictor seldom dares to name a rare class, so without this nearly all its labels would be doubted.
    """
    rare = _RARE / histograms.shape[1]
    return rare / histograms.mean(0).clip(rare / _MOST_BENEFIT, rare)


def _by_position(votes: np.ndarray, score: np.ndarray) -> np.ndarray:
    score = (score - score.mean()) / (score.std() + 1e-9)
    some = np.random.default_rng(0).permutation(len(votes))[:_MOST_FITTED]
    panel = _fit_panel(votes[some], score[some])
    expected = panel.slope * score
    grid = np.linspace(expected.min() - 4, expected.max() + 4, _POSITIONS)

    def log_joint(rows: np.ndarray, error: float) -> np.ndarray:
        """[rows, positions] of the position and the votes."""
        prior = -((grid - expected[rows, None]) ** 2) / (2 * error)
        worth = (_SHAPE_VOTES + 1) / (_SHAPE_VOTES + votes[rows].sum(1, keepdims=True))
        fit = votes[rows] @ np.log(panel.chances(grid, 1 - error)).T
        return prior - logsumexp(prior, 1, keepdims=True) + worth * fit

    # Votes that agree with each other and not with the score show that the error is the predictor's.
    several = some[votes[some].sum(1) > 1.5][:_BLOCK]
    error = max(_ERRORS, key=lambda e: logsumexp(log_joint(several, e), 1).sum() - 8 * (e - _USUAL_ERROR) ** 2)

    shape = _SHAPE_VOTES * panel.chances(grid, 1 - error)
    chances = np.empty_like(votes)
    for rows in np.array_split(np.arange(len(votes)), len(votes) // _BLOCK + 1):
        tallies, which = np.unique(votes[rows], axis=0, return_inverse=True)
        wins = _largest_share(shape + tallies[:, None])[which]
        chances[rows] = np.einsum("np,npk->nk", softmax(log_joint(rows, error), 1), wins)
    return chances


def _fit_panel(votes: np.ndarray, score: np.ndarray) -> _Panel:
    """An ordered probit regression of the votes on the score."""
    histograms = votes / votes.sum(1, keepdims=True)
    counts = histograms.sum(0) + 0.5
    cuts = 1.5 * ndtri(counts.cumsum()[:-1] / counts.sum())

    def panel(flat: np.ndarray) -> _Panel:
        return _Panel(flat[0], np.exp(flat[1]), flat[2:].cumsum())

    def loss(flat: np.ndarray) -> float:
        return -(histograms * np.log(panel(flat).chances(flat[0] * score, 1))).sum() / len(votes)

    start = np.r_[1, np.log(0.05), cuts[0], np.diff(cuts)]
    bounds = [(0, 12), (np.log(1e-3), np.log(0.8)), (None, None), *[(0, None)] * (len(cuts) - 1)]
    return panel(minimize(loss, start, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-7}).x)


def _largest_share(counts: np.ndarray) -> np.ndarray:
    """About the chance that each share is the largest, in a Dirichlet distribution with these `counts`.

    The root of a gamma variable is nearly normal with variance 1/4, and a logistic curve stands in for that.
    """
    return softmax(2.4 * np.sqrt(counts), -1)
