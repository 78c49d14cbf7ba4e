"""One column a rater: which columns are people, and which only stand beside them."""

from collections import Counter

import numpy as np

from fbp_jax.core.errors import FbpError
from fbp_jax.data.ratings.cells import is_number, some
from fbp_jax.data.ratings.evidence import FEW, correlation, is_counter, raters_disagree, statistic
from fbp_jax.data.ratings.headings import NUMBERED_RATER, SUMMARY_OR_NAME, is_metadata, shape, traits_in, words
from fbp_jax.data.ratings.scales import MOST_POINTS
from fbp_jax.data.ratings.table import Table
from fbp_jax.settings.reading import flag, question

_EDGE = 10  # Summaries and codes stand among the first or last few columns or rows.


def summaries(values: np.ndarray, labels: list[str], raters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which columns of `values` [N, C] surely are statistics of the possible `raters` [C], and which may be."""
    whole, place = ~(values % 1 > 0).any(0), np.arange(len(labels))
    named = np.array([bool(SUMMARY_OR_NAME.fullmatch(words(label))) for label in labels])
    sure, possible = np.zeros((2, len(labels)), bool)
    for c in place[(place < _EDGE) | (place >= len(labels) - _EDGE)]:
        others = raters & ~sure & (place != c)
        sides = [side & kind for side in (place < c, place > c) for kind in (others, others & whole & ~named)]
        if name := next(filter(None, (statistic(values[:, c], values[:, side]) for side in sides)), ""):
            sure[c] = named[c] or not whole[c] or sure[c - 1] or (name == "sum" and len(values) > 2)
            has_a_twin = (values[:, others] == values[:, [c]]).all(0).any()
            possible[c] = len(values) > FEW and others.sum() > 2 and not has_a_twin
    return sure, possible


def rater_columns(table: Table, numeric: list[int]) -> list[int]:
    """The raters among the numeric columns, or [] if they do not look like a panel. Masks are over those columns."""
    columns, names = np.array(numeric), [table.names[c] for c in numeric]
    values = table.clean_ratings(numeric, slice(None, None, len(table) // 2000 + 1))
    numbered = np.array([bool(NUMBERED_RATER.fullmatch(words(name))) or is_number(name) for name in names])
    numbered &= numbered.sum() > 1
    metadata = np.array([is_metadata(name) for name in names])
    for_ratings = np.array([table.roles[c] in ("rating", "mean") for c in numeric])
    running = np.array([table.is_index(c) or is_counter(table.ratings(c, slice(1000))) for c in numeric])
    off_scale = _off_scale(values, numbered if numbered.any() else ~running)
    astray = _astray(values, usable := numbered if numbered.any() else ~running & ~off_scale)
    sure, possible = summaries(values, names, usable & (~astray | numbered) & ~(metadata & (len(values) > FEW)))
    if not sure.any():  # A rater who was set aside may still be in their mean.
        sure, possible = summaries(values, names, usable)
    left = {"running numbers": running, "summaries": sure, "on another scale": off_scale & (metadata | numbered.any())}
    doubts = {"is on another scale": off_scale & (not table.options.scale)}
    if table.options.layout != "raters":
        unlike = astray | possible | (values % 0.5 > 0).any(0) | for_ratings.any() | numbered.any()
        left["unlike the raters"] = (unlike & metadata) | (numbered.any() & (for_ratings | astray))
    panel = numbered | ~np.any([*left.values()], 0)
    if table.options.layout != "raters":
        _require_one_trait(table, columns[panel].tolist())
        people = panel & ~off_scale & ~astray & ~for_ratings
        few_beside_the_ratings = (panel & for_ratings).any() and people.sum() < 3
        if not numbered.any() and (few_beside_the_ratings or not _are_people(table, columns[panel], values[:, people])):
            return []
        # A column that agrees with nobody is a careless rater if it is named like the rest, or amid a large panel.
        shapes = Counter(map(shape, names))
        amid = (people.cumsum() > 0) & (people.cumsum() < people.sum()) & (panel.sum() > _EDGE)
        alike = numbered | [shapes[shape(name)] > 2 for name in names]
        doubts["does not agree with the raters"] = astray & ~amid & ~alike
        doubts["could be their summary"] = possible & ~alike
        doubts["is not named like them"] = ~numbered & (for_ratings | numbered.any())
    if odd := {c: why for why, which in reversed(doubts.items()) for c in columns[which & panel]}:
        readings = {table.ignoring(odd): "the others are the raters", "--layout raters": "all are raters"}
        readings |= {"--scale LOW..HIGH": "all are on this scale"} if (off_scale & panel).any() else {}
        readings |= {flag("rating_column", table.names[c]): "it alone holds the ratings" for c in odd}
        found = "; ".join(f"{table.names[c]!r} ({table.examples(c)}) {why}" for c, why in odd.items())
        raise FbpError(question(f"In {table.source}, {found}.", readings))
    if panel.sum() < 2:
        return []
    for reason, which in left.items():
        table.leave(columns[which & ~panel].tolist(), reason)
    if (astray & panel).any():
        table.notes.append(f"Kept, though unlike the other raters: {table.quote(columns[astray & panel])}.")
    return columns[panel].tolist()


def _off_scale(values: np.ndarray, panel: np.ndarray) -> np.ndarray:
    """The columns whose values are mostly beyond a scale that half of the panel keeps to."""
    beyond = [(np.abs(values) > limit).sum(0) / np.isfinite(values).sum(0).clip(1) for limit in (MOST_POINTS, 100)]
    return np.any([(share > 0.5) & (2 * (share[panel] == 0).sum() >= panel.sum()) for share in beyond], 0)


def _astray(values: np.ndarray, panel: np.ndarray) -> np.ndarray:
    """The columns that follow the others' mean far less than is usual in this panel, as a pose code would."""
    rated = np.isfinite(values) & panel
    own = np.where(rated, values, 0)
    others = rated.sum(1, keepdims=True) - rated
    their_mean = (own.sum(1, keepdims=True) - own) / np.where(others, others, np.nan)
    z, error = np.transpose([correlation(*pair) for pair in zip(values.T, their_mean.T, strict=True)])
    if not (known := panel & np.isfinite(error)).any():
        return known
    span = np.fmax.reduce(values) - np.fmin.reduce(values)
    usual, narrow = np.median(z[known]), span <= np.median(span[known]) / 2
    # A column that uses little of the scale must prove that it agrees. Any other must be shown not to.
    unproven, refuted = z < np.maximum(usual / 2, 2.5 * error), z < np.minimum(usual / 2, usual - 1.5 * error)
    return np.isfinite(error) & np.where(narrow, unproven | (span < 2), refuted)


def _require_one_trait(table: Table, panel: list[int]) -> None:
    """Stop if the raters come once for each trait: under an upper header row, or as `trust_1`, `warm_1`, ..."""
    topics = [topic for topic, count in Counter(table.topics[c] for c in panel).items() if topic and count > 1]
    parts = [words(table.names[c]).rpartition(" ") for c in panel]
    firsts, lasts = dict.fromkeys(part[0] for part in parts), dict.fromkeys(part[2] for part in parts)
    if len(topics) < 2 and min(len(firsts), len(lasts)) > 1 and len(firsts) * len(lasts) <= 1.2 * len(panel):
        by_first = any(map(is_number, lasts)) or (len(firsts) <= len(lasts) and not traits_in(lasts))
        topics = list(firsts if by_first else lasts)
    if len(topics) > 1:
        text = f"{table.source} has a set of columns for each of {some(topics, 200)}."
        raise table.which_trait(text, dict.fromkeys(topics, "only this set"), {"--layout raters": "all are raters"})


def _are_people(table: Table, panel: np.ndarray, values: np.ndarray) -> bool:
    """Whether the `values` agree as raters' do, and no heading in the panel says that they are measures."""
    names, (image, rater) = [table.names[c] for c in panel], np.nonzero(rated := np.isfinite(values))
    if values.shape[1] < 2 or any(map(table.is_unnamed, panel)):
        return False
    traits = traits_in(names) - traits_in(set.intersection(*(set(words(name).split()) for name in names)))
    questions = any(shape(name) in ("q #", "question #", "item #", "trait #", "feature #") for name in names)
    apart = values.shape[1] == 2 and np.fmin.reduce(values).max() > np.fmax.reduce(values).min()
    like_means = (values % 0.5 > 0).any() and not (len(names) > 3 and len(set(map(shape, names))) == 1)
    return not (traits or questions or apart or like_means or raters_disagree(image, rater, values[rated]))
