"""How each rater's votes follow the images' values: vote = value + offset + noise.

A rater is one of a few kinds: attentive with some size of noise, or careless, with votes that ignore the image.
Few votes leave the kind uncertain, so each rater gets the posterior average over the kinds. R counts raters.
"""

from typing import NamedTuple

import numpy as np

_NOISES, _NOISE_SHARES = np.array([(0.35, 0.1), (0.6, 0.25), (1, 0.35), (1.7, 0.22), (3, 0.08)]).T  # times the usual
_CARELESS_NOISES = np.array([0, 0.5, 1.2, 2.5])  # times the variance of all votes
_CARELESS_SHARE = 0.04
_PRIOR_RATERS = 10  # The shares above count as this many raters, beside the real ones.


class Raters(NamedTuple):
    corrected: np.ndarray  # [V] each vote as an estimate of its image's value
    precision: np.ndarray  # [V] of that estimate
    weight: np.ndarray  # [R] of each rater's votes; 1 is that of a vote by an unknown rater
    careless: np.ndarray  # [R] the chance that the votes do not follow the images at all
    panel_offset_variance: float
    shares: np.ndarray  # of the kinds


def fit(
    rater: np.ndarray,
    value: np.ndarray,
    reference: np.ndarray,
    doubt: np.ndarray,
    noise: np.ndarray,
    step: float,
    earlier: Raters | None,
) -> Raters:
    """Each vote [V] has an independent `reference` for its image's value, whose variance is `doubt`.

    `noise` is the variance of that image's votes over all raters. A vote whose `rater` is -1 is left as it is.
    """
    from scipy.special import softmax

    corrected, precision, named = value.copy(), 1 / noise, rater >= 0
    rater, doubt, usual = rater[named], doubt[named], noise[named].mean()
    w = usual / noise[named]
    centre = reference[named].mean()
    x, y = reference[named] - centre, value[named] - centre

    def total(values: np.ndarray | None) -> np.ndarray:
        return np.bincount(rater, values)

    count, sw, sx, sy = total(None), total(w), total(w * x), total(w * y)
    sxx, sxy, syy = total(w * x * x), total(w * x * y), total(w * y * y)
    mean_doubt = total(w * doubt) / np.maximum(count, 1)
    attentive = 1 - earlier.careless if earlier else np.ones(len(count))

    # What one rater's different votes have in common is the offset. No rater counts for more than 20 votes.
    squares, pairs = syy - 2 * sxy + sxx, sw**2 - total(w * w)
    trust = attentive * np.clip(count - 1, 0, 20) ** 1.5
    common = ((sy - sx) ** 2 - total((w * (y - x)) ** 2)) / np.maximum(pairs, 1e-9)
    offsets = float(np.clip(trust @ common / (trust.sum() + 5), 1e-4 * usual, 0.9 * usual))
    own = attentive @ (squares - count * mean_doubt - sw * offsets) / (attentive @ count)
    own = max(own, 0.1 * usual)

    slope = np.r_[np.ones(len(_NOISES)), np.zeros(len(_CARELESS_NOISES))]
    variance = np.r_[own * _NOISES, y.var() * _CARELESS_NOISES]
    variance = np.maximum(variance, min((0.4 * step) ** 2, own))  # Equal votes on a coarse scale are often chance.
    offset_variance = np.where(slope > 0, offsets, y.var() + 1e-9)
    prior = np.r_[(1 - _CARELESS_SHARE) * _NOISE_SHARES, [_CARELESS_SHARE / 4] * 4]

    a, n = slope[:, None], variance[:, None] + slope[:, None] ** 2 * mean_doubt  # [kinds, R]
    spread = 1 + offset_variance[:, None] * sw / n
    misfit = (syy - 2 * a * sxy + a**2 * sxx) / n - offset_variance[:, None] * ((sy - a * sx) / n) ** 2 / spread
    likelihood = -(misfit + count * np.log(n) + np.log(spread)) / 2
    shares = earlier.shares if earlier else prior
    for _ in range(3):
        posterior = softmax(likelihood + np.log(shares)[:, None], 0)
        shares = (posterior @ (count > 2) + _PRIOR_RATERS * prior) / ((count > 2).sum() + _PRIOR_RATERS)

    attentive = posterior[slope > 0].sum(0)
    # The noise if the rater is attentive. The chance of that then scales the precision.
    kinds = softmax((likelihood + np.log(shares)[:, None])[slope > 0], 0)
    scatter = (1 / (kinds.T @ (1 / variance[slope > 0])))[rater]

    # The level of the scale is the average attentive rater's, whether that rater is noisy or not.
    gap, say = sy - sx, attentive * (count > 0) / (offsets + own / np.maximum(sw, 1e-9))
    level = say @ (gap / np.maximum(sw, 1e-9)) / (say.sum() + 1e-30)
    # The offset comes from the rater's other votes, so that a vote does not correct itself.
    others, per_vote = sw[rater] - w, scatter + mean_doubt[rater]
    offset_precision = 1 / offsets + others / per_vote
    offset = (gap[rater] - w * (y - x) - others * level) / per_vote / offset_precision
    corrected[named] = value[named] - offset
    precision[named] = (attentive[rater] + 1e-4) / (scatter / w + 1 / offset_precision)
    influence = total(precision[named]) / precision.sum()
    weight = total(precision[named] * noise[named]) / np.maximum(count, 1)
    return Raters(corrected, precision, weight, 1 - attentive, offsets * (influence**2).sum(), shares)
