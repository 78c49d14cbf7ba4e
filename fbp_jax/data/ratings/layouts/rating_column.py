"""Which one column holds the ratings."""

import numpy as np

from fbp_jax.core.errors import FbpError
from fbp_jax.data.ratings.evidence import agree, determines, distinct, is_counter, sample_rows
from fbp_jax.data.ratings.headings import is_metadata, traits_in
from fbp_jax.data.ratings.scales import MOST_POINTS
from fbp_jax.data.ratings.table import Table


class _Columns:
    """The columns that may hold ratings, on a sample of the rows, sorted by what their headings and values say."""

    def __init__(self, table: Table, columns: list[int], image: np.ndarray, rater: list[int]) -> None:
        rows = sample_rows(image)
        self.image, self.cells = image, cells = image[rows], table.grid.cells[rows]
        self.repeated = repeated = len(image) >= 1.5 * distinct(image)
        self.numbers = numbers = {c: table.clean_ratings(c, rows) for c in columns if table.is_numeric(c)}
        ratings, means = ([c for c in columns if table.roles[c] == role] for role in ("rating", "mean"))
        spreads = [c for c in numbers if c - 1 in numbers and not repeated and _is_spread(numbers[c], numbers[c - 1])]
        self.named = (means if table.options.layout == "means" else []) or ratings or means or [c - 1 for c in spreads]
        for c in set(columns) - set(self.named):
            if distinct(cells[:, c]) == 1:
                table.reasons[c] = "the same in every row"
            elif repeated and rater and determines(cells[:, rater[0]], cells[:, c]):
                table.reasons[c] = "about the raters"
            elif len(numbers) > 1 and is_counter(table.ratings(c, slice(1000))):
                table.reasons[c] = "running numbers"
            elif c in spreads:
                table.reasons[c] = "the ratings' spread"
            elif c not in numbers and distinct(cells[:, c]) > MOST_POINTS + 1:
                table.reasons[c] = "free text"
        self.open = [c for c in columns if c not in table.reasons]
        self.agreeing = [c for c in self.open if not determines(image, cells[:, c]) and self._agrees(c)]
        plain = [c for c in self.open if c in self.named or not (is_metadata(table.names[c]) or table.is_index(c))]
        self.plain = [c for c in plain if c in self.named or not determines(image, cells[:, c])] if repeated else []
        self.plain = self.plain or plain

    def _agrees(self, column: int) -> bool:
        if column in self.numbers:
            return agree(self.image, self.numbers[column])
        words = np.unique(cells := self.cells[:, column])[:20]  # Words agree if any one gathers on some images.
        return len(words) > 2 and any(agree(self.image, 1.0 * (cells == word), 0.01 / len(words)) for word in words)

    def on_one_scale(self, column: int, other: int) -> bool:
        if column not in self.numbers or other not in self.numbers:
            return False
        own, its = (self.numbers[c][np.isfinite(self.numbers[c])] for c in (column, other))
        if not 0 < len(its) <= 2 * len(own):
            return False
        return np.ptp(its) / 2 <= np.ptp(own) <= 2 * np.ptp(its) and abs(own.min() - its.min()) <= np.ptp(its) + 3


def rating_column(table: Table, columns: list[int], image: np.ndarray, rater: list[int]) -> int:
    """The column that is named for ratings, or whose values agree within each image, or that alone is left."""
    found = _Columns(table, columns, image, rater)
    chosen = [c for c in found.named if c in found.agreeing]
    if chosen := chosen or [c for c in found.plain if c in found.named or c in found.agreeing]:
        best = min(chosen, key=lambda c: c not in found.numbers)
        chosen = [best, *(c for c in found.plain if c != best and _is_rival(table, found, c, best, c in chosen))]
    elif found.plain:
        numeric = [c for c in found.plain if c in found.numbers]
        clear = len(numeric) == 1 and (traits_in([table.names[numeric[0]]]) or table.is_unnamed(numeric[0]))
        chosen = [*{*(numeric if clear else found.plain), *found.agreeing}]
    if not chosen:
        advice = f"Name it with --rating-column; the columns are {table.quote(range(len(table.names)))}"
        raise FbpError(f"No column of {table.source} looks like ratings. {advice}.")
    if len(chosen) > 1:  # On the ratings' scale, `age` may be a trait too.
        raise which_column(table, [c for c in found.open if any(c == b or found.on_one_scale(c, b) for b in chosen)])
    return chosen[0]


def _is_rival(table: Table, found: _Columns, column: int, best: int, as_likely: bool) -> bool:
    """Whether a column could be a second trait beside the best one, or the true ratings beside a mere flag."""
    own, its = found.cells[:, column], found.cells[:, best]
    if found.repeated and column not in found.named and determines(its, own):
        return False  # It is the same rating again: in words, as a key code or as a z-score.
    speaks = traits_in([table.names[column]]) or table.names[column].startswith(table.names[best])
    has_a_sign = speaks or column in found.agreeing or best not in found.named
    beside_a_flag = column in found.numbers and distinct(its) == 2 < distinct(own) <= MOST_POINTS
    return as_likely or beside_a_flag or bool(has_a_sign and found.on_one_scale(column, best))


def which_column(table: Table, columns: list[int]) -> FbpError:
    text = f"{table.source} has several columns that could be the ratings: {table.quote(columns, 200)}."
    traits = {table.names[column]: f"the ratings are {table.examples(column)}" for column in columns}
    others = {"--layout raters": "each is a rater", "--layout counts": "each is a class; with --order, if a word"}
    return table.which_trait(text, traits, others)


def _is_spread(values: np.ndarray, means: np.ndarray) -> bool:
    """Whether values are too small to be on the scale of the means beside them, and could be their deviations."""
    if not ((values % 1 > 0).any() and (means % 1 > 0).any()):
        return False
    low, high, lowest_mean = np.nanmin(values), np.nanmax(values), np.nanmin(means)
    return bool(low >= 0 and high <= np.nanmax(means) / 2 and (high < lowest_mean or low < 1 <= lowest_mean))
