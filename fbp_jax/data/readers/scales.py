"""From the ratings that occur to a scale of classes, keeping missing-value codes off it."""

import itertools
import math
import re

import numpy as np

from fbp_jax.core.dataset import Scale
from fbp_jax.core.errors import FbpError
from fbp_jax.data.readers.cells import BLANK, UNREADABLE, fold, number, spell
from fbp_jax.data.readers.options import ReadOptions, items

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


def as_ratings(texts: np.ndarray, numbers: np.ndarray, options: ReadOptions) -> np.ndarray:
    """The rating that each text stands for under --order and --missing; else BLANK or UNREADABLE."""
    order, missing = given_order(options), items(options.missing)
    if not order and not missing:
        return numbers
    ratings = np.where(np.isnan(numbers), BLANK, UNREADABLE) if order else numbers.copy()
    folded = np.array([fold(text) for text in texts], object)
    for word, value in [*zip(order, range(1, len(order) + 1), strict=True), *((m, BLANK) for m in missing)]:
        ratings[(folded == fold(word)) | (np.isfinite(numbers) & (numbers == number(word)))] = value
    return ratings


def missing_codes(values: np.ndarray, options: ReadOptions) -> np.ndarray:
    """The values, such as -99, that are too far from all the others to be ratings."""
    distinct = np.unique(values[np.isfinite(values)])
    usual = np.isin(np.abs(distinct), _CODES)
    rest = np.array(given_ends(options) or distinct[~usual])
    if options.order or not rest.size:
        return distinct[:0]
    far = (np.abs(distinct) > 5 * np.abs(rest).max()) | ((distinct < 0) & (rest.min() >= 0))
    return distinct[usual & far]


def check_range(values: np.ndarray, options: ReadOptions, notes: list[str], *, zero_is_named: bool) -> None:
    """Stop at values that may be a code or a slip as well as a rating."""
    distinct, counts = np.unique(values, return_counts=True)
    if options.order:
        return
    if ends := given_ends(options):
        if (outside := distinct[(distinct < ends[0]) | (distinct > ends[1])]).size:
            shown = ",".join(map(spell, outside[:8]))
            raise FbpError(
                f"Some ratings ({shown}) are outside --scale {options.scale}. Correct them or the scale, "
                f"or pass --missing={shown} if they mean no rating."
            )
        return
    odd = _odd_values(distinct, counts)
    if not odd.any() and not zero_is_named and _zero_may_be_a_code(distinct, counts):
        odd = distinct == 0
    if odd.any():
        shown, rest = ",".join(map(spell, distinct[odd][:8])), distinct[~odd]
        raise FbpError(
            f"The ratings run from {spell(rest[0])} to {spell(rest[-1])}, but there is also {shown} (in "
            f"{counts[odd].sum():,} of the cells). If that means no rating, pass --missing={shown}. "
            f"If it is a rating, pass --scale={math.floor(distinct[0])}..{math.ceil(distinct[-1])}."
        )
    if distinct[0] == 0 and distinct[-1] in (9, 10) and not zero_is_named:
        notes.append("0 is read as the lowest rating. If it means no rating, pass --missing 0.")


def _odd_values(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Which of the sorted values stand apart from the rest."""
    low, high = distinct[0], distinct[-1]
    if len(distinct) < 3:
        return np.zeros(len(distinct), bool)
    gaps = np.diff(distinct)
    above = distinct > distinct[gaps.argmax()]
    for far in (above, ~above):  # Beyond a gap that is wider than all the other ratings' range.
        few = far.sum() <= 2 or counts[far].sum() < counts.sum() / 10
        unusual = distinct[far].min() < 0 or distinct[far].max() > 10
        if few and unusual and (~far).sum() >= 3 and gaps.max() > np.ptp(distinct[~far]):
            return far
    negative = distinct < 0
    if 0 < negative.sum() <= 3 and (distinct[negative] % 1 == 0).all() and (~negative).sum() >= 2:
        detached = distinct[~negative][0] - distinct[negative][-1] > 1 and -low != high
        if detached or high > -2 * low:
            return negative
    # 8 and 9 after a scale of five or seven points.
    if high in (8, 9) and distinct[above][0] >= 8 and (~above).sum() >= 3 and (gaps == gaps.max()).sum() == 1:
        hole = high - distinct[~above][-1]
        if gaps.max() >= 2 and hole >= (2 if high == 9 else 3):
            return above
    return np.zeros(len(distinct), bool)


def _zero_may_be_a_code(distinct: np.ndarray, counts: np.ndarray) -> bool:
    """Scales up to 5 or 7 mostly start at 1. Up to 9 or 10, it takes a heap of zeros to raise the doubt."""
    if len(distinct) < 3 or distinct[0] != 0 or distinct[1] < 1:
        return False
    zeros, ones, top = counts[0], counts[distinct == 1].sum(), math.ceil(distinct[-1])
    heap = zeros - ones > 3 * math.sqrt(zeros + ones)
    return top in (5, 7) or (top in (9, 10) and heap) or (top <= 10 and len(distinct) > 2 * MOST_POINTS)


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
