"""What values say about a column. Arrays in, answers out; images, raters and levels are whole-number codes."""

import warnings
from functools import partial

import numpy as np

FEW = 6  # images; with fewer, agreement cannot be told from chance
_STATISTICS: dict = {"sum": np.nansum, "mean": np.nanmean, "median": np.nanmedian, "minimum": np.nanmin}
_STATISTICS |= {"maximum": np.nanmax, "deviation": np.nanstd, "sample deviation": partial(np.nanstd, ddof=1)}
_STATISTICS |= {"count": lambda panel, axis: np.isfinite(panel).sum(axis)}


def pair_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One code for each combination of two codes."""
    return first.astype(np.int64) * (int(second.max(initial=0)) + 1) + second


def distinct(codes: np.ndarray) -> int:
    return int(np.count_nonzero(np.diff(np.sort(codes)))) + 1 if len(codes) else 0


def determines(key: np.ndarray, column: np.ndarray) -> bool:
    """Whether rows with the same key always have the same cell in `column`."""
    return distinct(pair_codes(key, column)) == distinct(key)


def sample_rows(image: np.ndarray) -> np.ndarray:
    """All the rows of enough images to judge by: about 100,000 rows, in their order."""
    present = np.bincount(image) > 0
    step = max(1, min(len(image) // 100_000, present.sum() // 100))
    return np.flatnonzero((present.cumsum() % step == 0)[image])


def is_counter(values: np.ndarray) -> bool:
    """Whether the values mostly go up by one from row to row, or number the rows in another order."""
    if len(values) < FEW or not np.isfinite(values).all():
        return False
    rising = (np.diff(values) == 1).mean() > 0.9
    return bool(rising or (len(values) > 11 and (np.diff(np.sort(values)) == 1).all()))


def group_means(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each value, the mean of its group."""
    return np.bincount(groups, values)[groups] / np.bincount(groups)[groups]


def correlation(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Fisher's z of the correlation where both are known, and its standard error: infinite with too few rows."""
    first, second = first[known := np.isfinite(first + second)], second[known]
    if len(first) < FEW or not np.ptp(second):
        return 0.0, np.inf
    r = np.corrcoef(first, second)[0, 1] if np.ptp(first) else 0
    return np.arctanh(np.clip(r, -0.95, 0.95)), (len(first) - 3) ** -0.5


def _f_test(effect: np.ndarray, effect_df: int, noise: np.ndarray, noise_df: int) -> tuple[float, float]:
    """Analysis of variance: the p-value of an effect, and how far its mean square exceeds the noise's."""
    from scipy.special import fdtrc

    if min(effect_df, noise_df) < 1:
        return 1.0, 0.0
    signal, error = np.square(effect).sum() / effect_df, np.square(noise).sum() / noise_df
    return fdtrc(effect_df, noise_df, signal / max(error, 1e-12)), signal - error


def agree(image: np.ndarray, values: np.ndarray, level: float = 0.01) -> bool:
    """Whether an image's values are more alike than those of different images, as ratings are."""
    image, values = image[np.isfinite(values)], values[np.isfinite(values)]
    if (images := distinct(image)) < FEW:
        return False
    means = group_means(image, values)
    p, excess = _f_test(means - values.mean(), images - 1, values - means, len(values) - images)
    return bool(p < level and excess * images / len(values) > 0.04 * values.var())


def raters_disagree(image: np.ndarray, rater: np.ndarray, values: np.ndarray) -> bool:
    """Whether enough images have several votes to show agreement, and none shows."""
    shared = np.count_nonzero(np.bincount(image) > 1)
    return bool(shared >= FEW) and not agree(image, values - group_means(rater, values), 0.02)


def rank_differently(image: np.ndarray, level: np.ndarray, values: np.ndarray) -> bool:
    """Whether the levels of a column put the images in different orders, as two traits do and two sessions do not.

    That is an interaction of image and level which is beyond chance, and leaves a correlation below about 0.8.
    """
    values = values - group_means(level, values - group_means(image, values))
    cell = np.unique(pair_codes(image, level), return_inverse=True)[1]
    by_cell, by_image, cells = group_means(cell, values), group_means(image, values), distinct(cell)
    p, excess = _f_test(by_cell - by_image, cells - distinct(image), values - by_cell, len(values) - cells)
    return bool(p < 0.001 and excess * cells / len(values) > 0.2 * by_cell.var())


def follows_others(image: np.ndarray, values: np.ndarray, value: float) -> tuple[float, float]:
    """How far votes of `value` follow the images' other votes, with a standard error: a rating 1, a code 0."""
    others = np.bincount(image)[image] - 1
    their_mean = (np.bincount(image, values)[image] - values) / others.clip(1)
    odd, rest = (values == value) & (others > 0), (values != value) & (others > 0)
    if not odd.any() or not agree(image[rest], values[rest]):
        return 0.0, np.inf
    expected = np.polyfit(values[rest], their_mean[rest], 1)[0] * (value - values[rest].mean())
    shift = their_mean[odd].mean() - their_mean[rest].mean()
    return shift / expected, their_mean[rest].std() / odd.sum() ** 0.5 / abs(expected)


def statistic(values: np.ndarray, panel: np.ndarray) -> str:
    """Which statistic of `panel` [N, raters] the `values` [N] are, up to their rounding, or ""."""
    values, panel = values[known := np.isfinite(values) & np.isfinite(panel).any(1)], panel[known]
    if panel.shape[1] < 2 or not len(values):
        return ""
    decimals = next((d for d in range(4) if np.allclose(values, values.round(d), rtol=0)), 3)
    with warnings.catch_warnings(action="ignore"):  # An image with one vote has no deviation.
        for name, compute in _STATISTICS.items():
            if (np.abs(values - compute(panel, axis=1)) <= 0.501 * 10.0**-decimals).mean() > 0.95:
                return name
    most_votes = np.max([(panel == value).sum(1) for value in np.unique(values)[:12]], 0)
    return "mode" if ((panel == values[:, None]).sum(1) >= most_votes.clip(1)).all() else ""
