"""From the ratings that occur to a scale of classes, keeping missing-value codes off it."""

import itertools
import math
import re

import numpy as np

from fbp_jax.core.dataset import Scale
from fbp_jax.core.errors import FbpError
from fbp_jax.data.ratings.cells import BLANK, UNREADABLE, fold, number, spell
from fbp_jax.data.ratings.evidence import follows_others, sample_rows
from fbp_jax.settings.reading import ReadOptions, items, question

MOST_POINTS = 11
BINS = 10
_CODES = np.array([66, 77, 88, 97, 98, 99, 666, 777, 888, 997, 998, 999, 9998, 9999, 99999])


def given_order(options: ReadOptions) -> list[str]:
    order = items(options.order)
    if order and (len(order) < 2 or len(set(map(fold, order))) < len(order)):
        raise FbpError("--order needs two or more different ratings, lowest first, as in --order low,mid,high.")
    if order and options.scale:
        raise FbpError("--order already gives the scale. Leave out --scale.")
    return order


def given_ends(options: ReadOptions) -> tuple[int, int] | None:
    if not options.scale:
        return None
    match = re.fullmatch(r"\s*(-?\d+)\s*(?:\.\.|-|to|,|:)\s*\+?(-?\d+)\s*", options.scale)
    if not match or int(match[1]) >= int(match[2]):
        raise FbpError(f"--scale {options.scale} should be two whole numbers, lowest first, as in 1..7.")
    return int(match[1]), int(match[2])


def as_ratings(texts: np.ndarray, options: ReadOptions, numbers: np.ndarray | None = None) -> np.ndarray:
    """The rating that each text stands for under --order and --missing; else BLANK or UNREADABLE."""
    order, missing = given_order(options), items(options.missing)
    numbers = np.fromiter(map(number, texts), float) if numbers is None else numbers
    ratings = np.where(np.isnan(numbers), BLANK, UNREADABLE) if order else numbers.copy()
    folded = np.array([fold(text) for text in texts] if order or missing else [], object)
    for word, value in [*zip(order, itertools.count(1.0)), *((code, BLANK) for code in missing)]:
        ratings[(folded == fold(word)) | (np.isfinite(numbers) & (numbers == number(word)))] = value
    return ratings


def is_missing_code(values: np.ndarray, options: ReadOptions) -> np.ndarray:
    """Which values, such as -99, are too far from all the others to be ratings."""
    distinct = np.unique(values[np.isfinite(values)])
    usual = np.isin(np.abs(distinct), _CODES)
    rest = np.array(given_ends(options) or distinct[~usual])
    if options.order or not rest.size:
        return np.zeros(values.shape, bool)
    far = (np.abs(distinct) > 5 * np.abs(rest).max()) | ((distinct < 0) & (rest.min() >= 0))
    return np.isin(values, distinct[usual & far])


def check_range(image: np.ndarray, values: np.ndarray, anchored: list[float], options: ReadOptions) -> None:
    """Stop at values that may be a code or a slip as well as a rating. The `anchored` ones came with words."""
    distinct, counts = np.unique(values, return_counts=True)
    low, high = given_ends(options) or (math.floor(distinct[0]), math.ceil(distinct[-1]))
    odd, why = (distinct < low) | (distinct > high), f"is outside --scale {options.scale}"
    if not (options.scale or options.order) and len(distinct) > 2:
        odd, why, rows = _far_values(distinct, counts), "stands apart from the other ratings", sample_rows(image)
        for end in () if odd.any() else {distinct[0], distinct[-1]} - {1}:
            follows, error = follows_others(image[rows], values[rows], end)
            # Scales up to 5 or 7 seldom start at 0, and a sixth or eighth point with words is often "cannot judge".
            heap = counts[0] - counts[1] > 3 * math.sqrt(counts[0] + counts[1]) or len(distinct) > 2 * MOST_POINTS
            odd_zero = end == 0 and distinct[1] >= 1 and (high in (5, 7) or (high in (9, 10) and heap))
            if follows < 0.4 and 1 - follows > (2.2 if end in (0, 6, 8) else 5) * error:
                odd, why = distinct == end, "ignores the image's other votes"
            elif (odd_zero or (end in anchored and end in (6, 8))) and follows < max(0.5, 2.5 * error):
                odd, why = distinct == end, "is often a code"
    if odd.any():
        shown, scale = ",".join(map(spell, distinct[odd][:20])), f"{math.floor(distinct[0])}..{math.ceil(distinct[-1])}"
        readings = {f"--missing={shown}": "it means no rating", f"--scale={scale}": "it is a rating"}
        raise FbpError(question(f"{counts[odd].sum():,} of the ratings are {shown}, which {why}.", readings))


def _far_values(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Which of the sorted values stand apart from the rest: 44, -1, or 9 after a scale of five or seven points."""
    low, high, gaps = distinct[0], distinct[-1], np.diff(distinct)
    above, negative = distinct > distinct[gaps.argmax()], distinct < 0
    for far in (above, ~above):  # Beyond a gap that is wider than all the other ratings' range.
        few = far.sum() <= 2 or counts[far].sum() < counts.sum() / 10
        unusual = distinct[far].min() < 0 or distinct[far].max() > 10
        if few and unusual and (~far).sum() >= 3 and gaps.max() > np.ptp(distinct[~far]):
            return far
    lopsided = high > -2 * low or (distinct[~negative][:1] - distinct[negative][-1:] > 1).any() * (high != -low)
    if 0 < negative.sum() <= min(3, len(distinct) - 2) and not (distinct[negative] % 1).any() and lopsided:
        return negative
    after_a_hole = gaps.max() >= (2 if high == 9 else 3) and (gaps == gaps.max()).sum() == 1
    return above & (high in (8, 9) and distinct[above][0] >= 8 and (~above).sum() >= 3 and after_a_hole)


def make_scale(values: np.ndarray, options: ReadOptions) -> Scale:
    """The user's words; or every whole point between the ends; or ten equal bins, if those are too many."""
    if order := given_order(options):
        return Scale(tuple(order), tuple(map(float, range(1, len(order) + 1))))
    if not options.scale and values.min() == values.max():
        raise FbpError(f"Every rating is {spell(values[0])}. Is it the right column? See --rating-column.")
    low, high = given_ends(options) or (math.floor(values.min()), math.ceil(values.max()))
    if high - low < MOST_POINTS:
        points = range(low, high + 1)
        return Scale(tuple(map(str, points)), tuple(map(float, points)))
    if not options.scale:  # A slider used from 3 to 97 runs from 0 to 100.
        unit = 10 ** math.floor(math.log10((high - low) / 5))
        low, high = low // unit * unit, -(-high // unit) * unit
    edges = np.linspace(float(low), float(high), BINS + 1).round(9)
    names = (f"{spell(start)} to {spell(end)}" for start, end in itertools.pairwise(edges))
    return Scale(tuple(names), tuple(((edges[:-1] + edges[1:]) / 2).round(9).tolist()))
