"""Vote counts, one column a class, and how to tell them from raters who are numbered 1 to 5."""

import re

import numpy as np

from fbp_jax.core.errors import FbpError
from fbp_jax.data.readers import names
from fbp_jax.data.readers.cells import fold
from fbp_jax.data.readers.scales import MOST_POINTS, given_ends, given_order
from fbp_jax.data.readers.table import Table


def class_columns(table: Table, columns: list[int]) -> dict[int, float]:
    """The columns that are named for a point of the scale, each with its point."""
    if order := [fold(word) for word in given_order(table.options)]:
        return {c: order.index(fold(table.names[c])) + 1.0 for c in columns if fold(table.names[c]) in order}
    trait = re.compile(rf"{re.escape(table.options.rating_column)}[_ .:-]*", re.IGNORECASE)
    bare = {c: trait.sub("", table.names[c], 1) if table.options.rating_column else table.names[c] for c in columns}
    return {c: point for c, name in bare.items() if np.isfinite(point := names.point_in(name))}


def points_by_position(table: Table, columns: list[int]) -> dict[int, float]:
    """With --layout counts and no help from the names, the columns are the classes from the lowest up."""
    order, ends = given_order(table.options), given_ends(table.options)
    points = range(ends[0], ends[1] + 1) if ends else range(1, len(order or columns) + 1)
    if len(points) != len(columns) or not (ends or all(map(table.is_unnamed, columns)) or order):
        raise FbpError(
            f"Which classes do {table.quote(columns)} count? Give one for each column, from left to right, "
            "with --scale or --order, and name any other column in --ignore-columns."
        )
    return dict(zip(columns, map(float, points), strict=True))


def are_counts(table: Table, points: dict[int, float]) -> bool:
    """Whether numbered columns count votes, or are raters. Without clear evidence, the user is asked."""
    columns, scale = list(points), np.array(list(points.values()))
    titles = [names.words(table.names[column]) for column in columns]
    if table.options.order or all(names.COUNTING.search(title) for title in titles):
        return True
    cells = table.body.number[table.body.cells[:, columns]]
    if len(set(scale)) < len(scale) or np.isinf(cells).any() or (cells < 0).any():
        return False
    counts = np.nan_to_num(cells)
    totals, empty = counts.sum(1), counts == 0
    if _are_shares(counts):
        return True
    if (counts % 1).any() or not totals.any():
        return False
    for column in table.columns:  # A column of means or of totals settles it.
        stated = table.body.number[table.body.cells[:, column]]
        if table.roles[column] == "mean":
            as_counts = _agree(stated, counts @ scale / np.maximum(totals, 1))
            if as_counts != _agree(stated, totals / np.maximum(np.isfinite(cells).sum(1), 1)):
                return as_counts
        elif table.roles[column] == "count" and names.words(table.names[column]) != "total":
            as_counts = _agree(stated, totals)
            if as_counts != _agree(stated, np.isfinite(cells).sum(1)):
                return as_counts
    same_totals = np.ptp(totals[totals > 0]) == 0
    if same_totals and (len(np.unique(counts[:100], axis=0)) >= 6 or ((cells == 0).any() and len(counts) > 2)):
        return True
    if len(columns) > MOST_POINTS or all(names.RATER_PREFIX.search(title) for title in titles):
        return False
    if _ends_exclude_each_other(counts[:, np.argsort(scale)]):
        return True
    if not same_totals and not empty.any() and counts.max() <= 10:
        return False  # Among so few votes, some class would have got none.
    if not (cells == 0).any() and counts.max() <= 10:  # Gaps: small counts would mostly be 1, ratings need not.
        sizes = np.bincount(counts[~empty].astype(int))
        unlike_counts = sizes.sum() >= max(30, 2 * len(counts)) and sizes[1] < 0.6 * sizes.max()
        if unlike_counts or not all(title.isdecimal() for title in titles):
            return False
    raise FbpError(
        f"In {table.body.source}, the columns {table.quote(columns)} could be classes or raters. Pass "
        "--layout counts if the cells count votes, or --layout raters if they are ratings."
    )


def _agree(stated: np.ndarray, computed: np.ndarray) -> bool:
    return bool(np.mean(np.abs(stated - computed) < 0.051) > 0.9)


def _are_shares(counts: np.ndarray) -> bool:
    totals = counts.sum(1)
    return bool((counts % 1).any()) and any(np.allclose(totals[totals > 0], whole, rtol=0.03) for whole in (1, 100))


def _ends_exclude_each_other(counts: np.ndarray) -> bool:
    """Images with votes in the low classes lack them in the high ones. Raters, in contrast, go together."""
    half = counts.shape[1] // 2
    low, high = (counts[:, :half] > 0).sum(1), (counts[:, -half:] > 0).sum(1)
    if not (counts == 0).any() or half < 2 or not (low.std() and high.std()):
        return False
    # Raters who shared out the images exclude each other too, but their numbers do not fall away from 1.
    sizes = np.bincount(np.minimum(counts[counts > 0], 12).astype(int), minlength=4)
    falling = sizes[1] > sizes[3] or np.count_nonzero(sizes) > 10
    correlation = np.corrcoef(low, high)[0, 1].clip(-0.95, 0.95)
    return bool(falling and np.arctanh(correlation) * np.sqrt(max(len(counts) - 3, 0)) < -3.5)


def read_counts(table: Table, columns: list[int]) -> np.ndarray:
    """[R, columns] votes. Shares of an unknown number of votes become one vote a row."""
    cells = table.body.cells[:, columns]
    counts = table.body.number[cells]
    counts = np.where(np.isnan(counts), 0, counts)
    bad = (counts < 0) | (counts > 1e9)
    if not bad.any():
        if _are_shares(counts):
            table.notes.append("The cells are shares, so each image counts as one vote.")
            return counts / np.maximum(counts.sum(1, keepdims=True), 1e-9)
        thousands = [i for i in np.unique(cells) if re.fullmatch(r"[1-9]\d{0,2}[.,]000", table.body.text[i])]
        bad = (counts % 1 != 0) | np.isin(cells, thousands)
    if bad.any():
        row, column = np.argwhere(bad)[0]
        raise FbpError(
            f"{table.body.at(row)}: {table.body.text[cells[row, column]]!r} is not a count of votes. Write "
            "plain whole numbers, or pass --layout raters if the columns are raters."
        )
    return counts
