"""A table while it is being read: the rows that still count, the columns still free, and notes on the rest."""

import dataclasses
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from fbp_jax.core.dataset import factorise
from fbp_jax.core.errors import FbpError
from fbp_jax.data.ratings.cells import fold, is_number, number, one_spelling, some
from fbp_jax.data.ratings.grid import Grid
from fbp_jax.data.ratings.headings import role, words
from fbp_jax.data.ratings.scales import as_ratings, is_missing_code
from fbp_jax.data.ratings.tally import Votes
from fbp_jax.settings.reading import ReadOptions, SeveralTraitsError, flag, items, joined, question

type Rows = np.ndarray | slice
ALL = slice(None)
_THOUSANDS = re.compile(r"[1-9]\d?[.,]\d{3}")


class Table:
    """R counts the rows. A column leaves `free` when it is given a job or a reason to be left out."""

    def __init__(self, grid: Grid, options: ReadOptions) -> None:
        self.grid, self.options, self.source, self.notes = grid, options, grid.source, list(grid.notes)
        self.names, self.roles = list(grid.headings), [role(name) for name in grid.headings]
        # A heading in the upper row holds for the columns to its right.
        self.topics = list(itertools.accumulate(grid.above, lambda left, own: own or left, initial=""))[1:]
        self.origin = None if grid.name else len(self.names) - 1
        self.free = np.flatnonzero(grid.cells.any(0)).tolist()
        self.jobs: dict[str, list[int]] = defaultdict(list)
        self.reasons: dict[int, str] = {}  # why columns were not read
        self.leave(self.given("ignore_columns"), "named in --ignore-columns")

    def __len__(self) -> int:
        return len(self.grid)

    def quote(self, columns: Iterable[int], most: int = 60) -> str:
        return some((self.names[column] for column in columns), most)

    def at(self, row: int) -> str:
        return f"line {self.grid.lines[row]}" + (f" of {self.grid.row(row)[-1]}" if self.origin else "")

    def is_unnamed(self, column: int) -> bool:
        return self.names[column] == f"column {column + 1}"

    def is_index(self, column: int) -> bool:
        """pandas and R write their row labels in a first column without a heading."""
        return column == 0 and self.is_unnamed(0) and not self.is_unnamed(1)

    def named(self, name: str, option: str = "") -> list[int]:
        """The columns of this name, exactly or whatever the punctuation. If an `option` gave it, there must be one."""
        for names, spelling in ((self.names, fold), (self.names, words), (self.grid.above if option else (), fold)):
            if found := [c for c, own in enumerate(names) if spelling(own) == spelling(name) != ""]:
                return found
        if option:
            raise FbpError(f"{flag(option)}: {self.source} has no column {name!r}. It has {some(self.names, 200)}.")
        return []

    def given(self, option: str) -> list[int]:
        """The columns that an option names."""
        value = getattr(self.options, option)
        return self.named(value) or [column for name in items(value) for column in self.named(name, option)]

    def use(self, job: str, columns: Sequence[int]) -> None:
        self.jobs[job], self.free = list(columns), sorted(set(self.free) - set(columns))

    def leave(self, columns: Sequence[int], reason: str) -> None:
        self.reasons |= dict.fromkeys(sorted(set(columns) & set(self.free)), reason)
        self.free = sorted(set(self.free) - set(columns))

    def levels(self, column: int, rows: Rows = ALL) -> tuple[np.ndarray, np.ndarray]:
        """A column's distinct texts, whatever their letter case, and each row's place among them."""
        cells = self.grid.cells[rows, column]
        present = np.bincount(cells) > 0
        texts, places = factorise(one_spelling(self.grid.text[np.flatnonzero(present)]))
        return texts, places[present.cumsum() - 1][cells]

    def texts(self, column: int, rows: Rows = ALL) -> np.ndarray:
        return self.grid.text[self.grid.cells[rows, column]]

    def examples(self, column: int) -> str:
        return ", ".join([*dict.fromkeys(filter(None, self.texts(column, slice(1000))))][:4]) + ", ..."

    def ratings(self, columns: int | Sequence[int], rows: Rows = ALL, *, raw: bool = False) -> np.ndarray:
        """[R] or [R, columns] ratings, BLANK or UNREADABLE. `raw` numbers ignore --order and --missing."""
        cells = self.grid.cells[rows][:, columns] if np.ndim(columns) else self.grid.cells[rows, columns]
        present = np.bincount(cells.ravel()) > 0  # Each distinct text is parsed once.
        values = as_ratings(self.grid.text[np.flatnonzero(present)], ReadOptions() if raw else self.options)
        return values[present.cumsum() - 1][cells]

    def clean_ratings(self, columns: int | Sequence[int], rows: Rows = ALL) -> np.ndarray:
        """Ratings to judge a column by: anything unreadable, and codes such as -99, are BLANK."""
        values = self.ratings(columns, rows)
        return np.where(np.isinf(values) | is_missing_code(values, self.options), np.nan, values)

    def is_numeric(self, column: int) -> bool:
        """Whether most of what the column holds can be read as ratings."""
        filled = np.flatnonzero(self.grid.cells[:, column])
        values = self.ratings(column, filled[:: len(filled) // 1000 + 1])
        return bool(np.isfinite(values).sum() >= max(1, np.isinf(values).sum()))

    def drop(self, rows: np.ndarray, reason: str) -> None:
        if (count := rows.sum()) == len(self):
            raise FbpError(f"{self.source} has no rows of ratings left: all are {reason}.")
        if count:
            lines = ", ".join(map(self.at, np.flatnonzero(rows)[: 20 if count <= 20 else 3])) + " and more" * int(
                count > 20
            )
            self.notes.append(f"Left out {count:,} of {len(self):,} rows, {reason}: {lines}.")
            self.grid = self.grid.take(~rows)

    def refuse_cells(self, bad: np.ndarray, columns: Sequence[int], why: str) -> None:
        for row, place in np.argwhere(bad)[:1]:
            cell, name = self.grid.row(row)[columns[place]], self.names[columns[place]]
            raise FbpError(f"{self.source}, {self.at(row)}, column {name!r}: {cell!r} {why}.")

    def checked_ratings(self, columns: Sequence[int], *, raw: bool = False) -> np.ndarray:
        """[R, columns] ratings or BLANK. Any other cell is an error."""
        values, cells = self.ratings(columns, raw=raw), self.grid.cells[:, columns]
        bad, why = np.isinf(values), "is not a number. Correct it, or name it in --missing if it means no rating"
        found = some(dict.fromkeys(one_spelling(self.grid.text[np.unique(cells[bad])])), 30)
        if self.options.order:
            why = f"is not in --order. Add {found} there, or to --missing"
        elif bad.sum() > np.isfinite(values).sum():
            why = f"is not a number. If the ratings are the words {found}, give them lowest first, as in "
            why += "--order low,mid,high. If they are in another column, see --rating-column"
        self.refuse_cells(bad, columns, why)
        grouped = np.isin(cells, [c for c in np.unique(cells) if _THOUSANDS.fullmatch(self.grid.text[c])])
        if (values[~grouped] > 100).any() and not (values[~grouped] % 1 > 0).any():
            self.refuse_cells(grouped, columns, "could be thousands or a decimal. Write it without the separator")
        return values

    def votes(self, layout: str, values: np.ndarray, image: np.ndarray, **more: np.ndarray | None) -> Votes:
        """The `values` [R, columns] that are ratings. `image`, `rater` and `weight` broadcast to their shape."""
        rated = np.isfinite(values)
        if layout != "counts" and not rated.all():
            self.notes.append(f"Left out {(~rated).sum():,} of {rated.size:,} cells, which hold no rating.")
        if unrated := not rated.all() and sorted(set(image.ravel()) - set(np.broadcast_to(image, rated.shape)[rated])):
            self.notes.append(f"Left out {len(unrated):,} images that have no rating: {some(unrated)}.")
        given = {"image": image, "row": np.arange(len(self), dtype=np.int32)[:, None]} | more
        arrays: dict = {key: np.broadcast_to(a, rated.shape)[rated] for key, a in given.items() if a is not None}
        texts = self.grid.text[np.flatnonzero(np.bincount(self.grid.cells[:, self.jobs["ratings"]].ravel()))]
        anchored = [number(text) for text in texts if not is_number(text)]
        return Votes(layout, value=values[rated], anchored=anchored, notes=self.notes, **arrays)

    def ignoring(self, columns: Iterable[int]) -> str:
        """The option that leaves out these columns too."""
        return flag("ignore_columns", joined([*items(self.options.ignore_columns), *(self.names[c] for c in columns)]))

    def which_trait(self, text: str, traits: Mapping[str, str], others: Mapping[str, str], by: str = "") -> FbpError:
        """The question of which trait is meant. Each is picked by --rating-column, or by --where on column `by`."""
        option, earlier = ("where", items(self.options.where)) if by else ("rating_column", [])
        values = {trait: f"{by}={trait}" if by else trait for trait in traits}
        changes: dict[str, dict] = {trait: {option: joined([*earlier, values[trait]])} for trait in traits}
        options = {trait: dataclasses.replace(self.options, **changes[trait]) for trait in traits}
        readings = {flag(option, values[trait]): reading for trait, reading in traits.items()}
        return SeveralTraitsError(question(text, {**readings, **others}), options)
