"""Vote counts, one column a class, and how to tell them from raters who are numbered 1 to 5."""

from collections import Counter

import numpy as np

from fbp_jax.core.errors import FbpError
from fbp_jax.data.ratings.cells import fold, is_number, number
from fbp_jax.data.ratings.evidence import FEW, correlation, is_counter
from fbp_jax.data.ratings.headings import COUNTING, NUMBERED_RATER, point_in, shape, words
from fbp_jax.data.ratings.scales import MOST_POINTS, given_ends, given_order
from fbp_jax.data.ratings.table import Table
from fbp_jax.data.ratings.tally import Votes
from fbp_jax.settings.reading import items, question


def class_columns(table: Table, columns: list[int]) -> dict[int, float]:
    """The columns that count votes, each with its class's rating; or {} if the table has no such columns."""
    told, order = table.options.layout == "counts", [fold(word) for word in given_order(table.options)]
    points = {c: order.index(fold(table.names[c])) + 1.0 for c in columns if fold(table.names[c]) in order}
    if not order:
        points = {c: p for c in columns if np.isfinite(p := point_in(table.names[c])) and not table.is_unnamed(c)}
        shapes = Counter(shape(table.names[c]) for c in points)  # `x1` is not one of `votes_1`, `votes_2`, ...
        series = [c for c in points if shapes[shape(table.names[c])] == max(shapes.values())]
        points = {c: point for c, point in points.items() if c in series or np.isfinite(number(table.names[c]))}
    if len(set(points.values())) == len(points) > 1 and (told or order or _are_counts(table, points)):
        return points
    if not told:
        return {}
    columns = [c for c in columns if np.isfinite(cells := table.ratings(c, raw=True)).any() and not is_counter(cells)]
    low, high = given_ends(table.options) or (1, len(order or columns))
    if high - low + 1 != len(columns) or not (table.options.scale or order or all(map(table.is_unnamed, columns))):
        advice = "Give their classes from left to right with --scale or --order, and any other in --ignore-columns"
        raise FbpError(f"Which classes do {table.quote(columns)} count? {advice}.")
    return {column: float(point) for point, column in enumerate(columns, low)}


def _are_counts(table: Table, points: dict[int, float]) -> bool:
    """Whether numbered columns count votes, or are raters. Without clear evidence, the user is asked."""
    columns, scale = sorted(points, key=points.__getitem__), np.sort([*points.values()])
    names, cells = [words(table.names[column]) for column in columns], table.ratings(columns, raw=True)
    counts, has_zeros = np.nan_to_num(cells, posinf=-1), (cells == 0).any()
    totals, people = counts.sum(1), all(map(NUMBERED_RATER.fullmatch, names)) or len(columns) > MOST_POINTS
    if all(map(COUNTING.search, names)) or (_are_shares(counts) and ((counts % 1).any() or len(counts) >= FEW)):
        return True
    if (counts < 0).any() or (counts % 1).any() or not totals.any():
        return False
    means = (counts @ scale / totals.clip(1), totals / np.isfinite(cells).sum(1).clip(1))
    for column in set(table.free) - set(columns):  # A column of means that fits only one reading settles it.
        as_counts, as_raters = (np.mean(abs(table.ratings(column, raw=True) - mean) < 0.051) > 0.9 for mean in means)
        if as_counts != as_raters:
            return bool(as_counts)
    same_totals = (totals[totals > 0] == np.median(totals)).mean() > 0.85
    varied = len(np.unique(counts[:100], axis=0)) >= FEW or (has_zeros and len(counts) > 2)
    # An image with votes in the low classes lacks them in the high ones. Raters, in contrast, go together.
    z = np.divide(*correlation(counts[:, : len(columns) // 2].sum(1), counts[:, -(len(columns) // 2) :].sum(1)))
    if (varied and same_totals) or (z < -3 and has_zeros and not people):
        return True
    # Among so few votes some class would have got none; and small counts, with gaps for zeros, are mostly 1.
    small = not has_zeros and counts.max() <= 10 and (counts.all() or (counts == 1).sum() < (counts == 3).sum() / 0.9)
    bare, even = all(map(is_number, names)), counts.mean(0).max() < 3 * counts.mean(0).min()
    together = even and (z > (2 if bare else -1) or len(counts) < FEW) and not (bare and has_zeros)
    if small or together or (people and not (z < -3 and has_zeros)):
        return False
    readings = {"--layout counts": "a cell counts the votes for its class", "--layout raters": "a cell is a rating"}
    raise FbpError(question(f"In {table.source}, {table.quote(columns)} could be classes or raters.", readings))


def _are_shares(counts: np.ndarray) -> bool:
    totals = counts.sum(1)
    return counts.min() >= 0 and any(np.allclose(totals[totals > 0], whole, rtol=0.03) for whole in (1, 100))


def read_counts(table: Table, columns: list[int]) -> np.ndarray:
    """[R, columns] votes. Shares are multiplied by the column of totals; without one, a row is one vote."""
    counts = np.nan_to_num(table.checked_ratings(columns, raw=True))
    if len(columns) > 1 and _are_shares(counts):
        shares = counts / counts.sum(1, keepdims=True).clip(1e-9)
        for column in table.free:
            total = np.nan_to_num(table.ratings([column], raw=True), posinf=0)
            votes, whole = shares * total, total.min() >= 1 and not (total % 1).any() and not is_counter(total[:, 0])
            # The right total turns every share into a whole number of votes, up to the shares' rounding.
            fits = (abs(votes - votes.round()) <= np.minimum(0.3, 0.01 * total)).all()
            if whole and (fits or table.roles[column] == "count" or "total" in words(table.names[column])):
                table.use("totals", [column])
                return votes.round() if (votes.round().sum(1) == total[:, 0]).all() else votes
        if (counts % 1).any():
            table.notes.append("The cells are shares, and no column has their total, so each image is one vote.")
            return shares
    why = "is not a count of votes. Write plain whole numbers, or pass --layout raters if the columns are raters"
    table.refuse_cells((counts < 0) | (counts > 1e9) | (counts % 1 != 0), columns, why)
    return counts


def counted_votes(table: Table, classes: dict[int, float], images: np.ndarray) -> Votes:
    table.use("ratings", list(classes))
    counts, points = read_counts(table, list(classes)), np.array([*classes.values()])
    kept = ~np.isin(points, [number(code) for code in items(table.options.missing)])
    votes = table.votes("counts", np.where((counts > 0) & kept, points, np.nan), images, weight=counts)
    votes.classes = points[kept].tolist()
    return votes
