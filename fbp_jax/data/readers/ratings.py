"""Which columns hold the ratings, in a table with the images down a column, and in what layout."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from fbp_jax.core.errors import FbpError
from fbp_jax.data.readers import names
from fbp_jax.data.readers.cells import fold
from fbp_jax.data.readers.counts import are_counts, class_columns, points_by_position
from fbp_jax.data.readers.options import items
from fbp_jax.data.readers.scales import MOST_POINTS, missing_codes
from fbp_jax.data.readers.table import Table

_SINGLE = ("votes", "labels", "means")


@dataclass(frozen=True)
class Choice:
    layout: str  # "raters", "counts", or "" for a single column
    columns: list[int]
    points: list[float] = field(default_factory=list)  # for counts


def choose_ratings(table: Table, free: list[int], *, wanted: str, long: bool) -> Choice:
    """Choose among the `free` columns. A `long` table has a row for each vote, so it needs only one."""
    layout = table.options.layout
    single = layout in _SINGLE or (long and not layout)
    exact = _named(table, wanted)
    columns = exact or _candidates(table, _of_trait(table, free, wanted) if wanted else free)
    if not columns:
        raise FbpError(
            f"No column of {table.body.source} looks like ratings. Name it with --rating-column; the "
            f"columns are {table.quote(table.columns, 30)}."
        )
    if layout not in (*_SINGLE, "raters"):
        points = class_columns(table, columns)
        if layout == "counts" and len(points) < 2:
            points = points_by_position(table, exact or _numeric(table, columns))
        if len(points) > 1 and (
            layout or (_all_numbered(table, columns, points) and not long and are_counts(table, points))
        ):
            if len(set(points.values())) < len(points):
                raise _ambiguous(table, list(points))
            return Choice("counts", list(points), list(points.values()))
    if exact:
        if len(exact) > 1 and (single or len(items(wanted)) < len(exact)):
            raise _ambiguous(table, exact)
        return Choice("raters" if len(exact) > 1 else "", exact)

    likely = [c for c in columns if _is_readable(table, c) or _is_rating_name(table, c)]
    if not single and (raters := _numbered_raters(table, columns)):
        return _raters(table, raters)
    if layout != "raters" and (column := _single_column(table, columns, likely, single=single)) is not None:
        return Choice("", [column])
    likely = likely or columns
    raters = [c for c in likely if table.roles[c] != "mean"] or likely
    if single or not (layout or _could_be_people(table, raters)):
        raise _ambiguous(table, likely)
    return _raters(table, raters)


def _ambiguous(table: Table, columns: list[int]) -> FbpError:
    return FbpError(
        f"{table.body.source} has several columns that could be the ratings: {table.quote(columns, 12)}. "
        "Pick one, or one trait, with --rating-column. If each is a rater, pass --layout raters. If each "
        "counts the votes for a class, pass --layout counts, and --order if the classes are words."
    )


def _named(table: Table, wanted: str) -> list[int]:
    """The columns that --rating-column names in full."""
    if not wanted:
        return []
    if (found := table.named(wanted)) or len(items(wanted)) < 2:
        return found
    return [column for name in items(wanted) for column in table.require("rating_column", name)]


def _of_trait(table: Table, free: list[int], wanted: str) -> list[int]:
    """The columns, such as `trust_1` and `trust_2`, that have the trait's name in theirs."""
    found = [c for c in free if f" {names.words(wanted)} " in f" {names.words(table.names[c])} "]
    return found or table.require("rating_column", wanted)


def _candidates(table: Table, columns: list[int]) -> list[int]:
    """Without indices, ages, times, spreads and the like."""
    has_mean = any(table.roles[c] == "mean" for c in columns)
    has_points = any(names.shape(name) == "y #" for name in table.names)  # a box, or landmarks

    def is_candidate(column: int) -> bool:
        name = table.names[column]
        if has_points and names.shape(name) in ("x #", "y #"):
            return False
        if table.is_unnamed(column) and column == 0 and not table.is_unnamed(len(table.names) - 1):
            return False
        if names.words(name) == "no":  # a running number, or the votes against
            return any(fold(other) == "yes" for other in table.names)
        if names.RATER_PREFIX.search(names.words(name)) or np.isfinite(names.point_in(name)):
            return True
        summary = has_mean and names.words(name) in names.SHORT_SUMMARIES
        return table.roles[column] in ("", "rating", "mean") and not (summary or names.is_bookkeeping(name))

    return list(filter(is_candidate, columns))


def _numeric(table: Table, columns: list[int]) -> list[int]:
    return [
        c for c in columns if table.roles[c] != "mean" and np.isfinite(table.body.number[table.body.cells[:, c]]).any()
    ]


def _all_numbered(table: Table, columns: list[int], points: dict[int, float]) -> bool:
    """Whether no other column is numbered as these are."""
    return not any("#" in names.shape(table.names[c]) and not table.is_unnamed(c) for c in columns if c not in points)


def _is_readable(table: Table, column: int) -> bool:
    values = table.ratings([column])
    return bool(np.isfinite(values).any() and np.isfinite(values).sum() >= np.isinf(values).sum())


def _is_rating_name(table: Table, column: int) -> bool:
    return table.roles[column] in ("rating", "mean") or bool(names.trait_in(table.names[column]))


def _numbered_raters(table: Table, columns: list[int]) -> list[int]:
    """Columns such as `rater1`, `rater2`, or plain 1, 2, 3. Two such series are two traits."""
    series = defaultdict(list)
    for column in columns:
        title = names.words(table.names[column])
        if names.RATER_PREFIX.search(title) or np.isfinite(names.point_in(table.names[column])):
            series[names.shape(title)].append(column)
    found = [members for members in series.values() if len(members) > 1]
    if len(found) > 1 and not table.options.layout:
        raise _ambiguous(table, [members[0] for members in found])
    if len(found) != 1:
        return []
    # A rater with a name may stand among numbered ones, but so may another trait.
    values = table.ratings(found[0])
    for column in sorted(set(columns) - set(found[0])):
        if _is_readable(table, column) and not _is_rating_name(table, column):
            if table.options.layout:
                return []
            other = table.ratings([column])
            if np.isin(other[np.isfinite(other)], values).all():
                raise FbpError(
                    f"Is {table.quote([column])} in {table.body.source} a rater, like the numbered columns? "
                    "If so, pass --layout raters. If not, name it in --ignore-columns."
                )
    return found[0]


def _single_column(table: Table, columns: list[int], likely: list[int], *, single: bool) -> int | None:
    """The one column that is clearly meant, if there is one."""
    if len(columns) == 1:
        return columns[0]
    if len(likely) == 1:
        wordy = (c for c in columns if c not in likely and 1 < len(np.unique(table.body.cells[:, c])) <= MOST_POINTS)
        if _is_rating_name(table, likely[0]) or table.is_unnamed(likely[0]) or not any(True for _ in wordy):
            return likely[0]
        raise _ambiguous(table, columns)
    plain = [c for c in likely if table.roles[c] == "rating"]
    means = [c for c in likely if table.roles[c] == "mean"]
    traits = [c for c in likely if names.trait_in(table.names[c]) and c not in means]
    if table.options.layout == "means" and len(means) == 1:
        return means[0]
    again = any(
        names.shape(table.names[c]).removesuffix(" #") == names.words(table.names[p])
        for p in plain
        for c in likely
        if c != p
    )
    if len(plain) == 1 and not traits and not again and (single or not means):
        return plain[0]
    if len(means) == 1 and not plain and not traits and len(likely) == 2:
        return means[0]
    return None


def _could_be_people(table: Table, columns: list[int]) -> bool:
    """Whether nothing in these columns' names or values says that they are different measures."""
    titles = [table.names[column] for column in columns]
    if any(table.is_unnamed(c) or table.roles[c] for c in columns) or len(set(map(names.trait_in, titles))) > 1:
        return False
    if trait := names.trait_in(titles[0]):  # `attractive_ann` and `attractive_bo`, not `calmness` and `kindness`
        shared = set.intersection(*(set(names.words(title).split()) for title in titles))
        return any(trait in word for word in shared)
    if any(map(names.is_scale_word, titles)):
        return False
    if any(names.shape(title) in ("q #", "question #", "item #", "trait #", "feature #") for title in titles):
        return False
    values = table.ratings(columns)
    values = np.where(np.isfinite(values), values, 0)
    like_counts = len(values) > 3 and np.ptp(values.sum(1)) == 0
    highest = values.max(0)
    has_flag = ((highest <= 2) & (np.count_nonzero(values, axis=0) >= 10)).any() and highest.max() > 3
    return not (like_counts or has_flag or (values % 0.5).any())


def _raters(table: Table, columns: list[int]) -> Choice:
    """These columns as raters, unless one is plainly on another scale than the rest."""
    if len({table.names[column] for column in columns}) < len(columns):
        raise FbpError(f"{table.body.source} has raters of the same name: {table.quote(columns)}. Rename them.")
    values = table.ratings(columns)
    values[np.isinf(values) | np.isin(values, missing_codes(values, table.options))] = np.nan
    rated = np.maximum(np.isfinite(values).sum(0), 1)
    for limit in (MOST_POINTS, 100):
        beyond = (np.abs(values) > limit).sum(0) / rated
        running = (np.diff(values, axis=0) == 1).all(0) & (len(values) > 5)
        stray = running | ((beyond > 0.5) & (np.mean(beyond == 0) >= 0.5))
        if (strays := [columns[i] for i in np.flatnonzero(stray)]) and not table.options.scale:
            raise FbpError(
                f"In {table.body.source}, {table.quote(strays)} does not look like the other raters' "
                "columns. Name it in --ignore-columns, or give the ratings' range with --scale."
            )
    return Choice("raters", columns)
