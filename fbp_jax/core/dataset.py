"""The dataset type in which every reader ends. N counts images and K classes."""

import dataclasses
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

import numpy as np

from fbp_jax.core.storage import write_arrays

Ties = Literal["lower", "nearest_mean"]


@dataclass(frozen=True)
class Scale:
    """Ordered classes, lowest first: what the user calls them, and the score that each stands for."""

    names: tuple[str, ...]
    values: tuple[float, ...]

    def __len__(self) -> int:
        return len(self.names)

    @property
    def is_binned(self) -> bool:
        """Whether the classes are bins of a slider, named like "10 to 20"."""
        return all(re.fullmatch(r"-?[\d.]+ to -?[\d.]+", name) for name in self.names)

    def nearest(self, scores: np.ndarray) -> np.ndarray:
        """The class that each score falls in."""
        values = np.asarray(self.values)
        return np.searchsorted((values[1:] + values[:-1]) / 2, scores).astype(np.int32)


@dataclass(frozen=True)
class Ratings:
    """Single votes with their raters, as three arrays of one length."""

    image: np.ndarray  # int: a row of the dataset
    rater: np.ndarray  # str; "" is unknown. Readers give str objects, so each name is in memory once.
    value: np.ndarray  # float, exactly as it was cast


@dataclass(frozen=True)
class Dataset:
    """Rated images. One label is one vote, so clean, noisy and many-rater data look alike."""

    name: str
    scale: Scale
    files: np.ndarray  # [N] str, as the user or the dataset wrote them
    paths: np.ndarray  # [N] str, absolute
    votes: np.ndarray  # [N, K] float32 counts; a mean is one vote, split between its two nearest classes
    labels: np.ndarray  # [N] int32, the majority class
    scores: np.ndarray  # [N] float64, the mean rating before any binning
    kind: Literal["votes", "means"] = "votes"
    groups: np.ndarray | None = None  # [N] str, for figures per group; [N, G] if there are G > 1 group columns
    subjects: np.ndarray | None = None  # [N] str; rows that share one stay together; "" is unknown
    split: np.ndarray | None = None  # [N] "train", "val" or "test", where the user gave it
    official: Mapping[str, np.ndarray] = field(default_factory=dict)  # [N] masks of held-out rows, such as "fold1"
    ratings: Ratings | None = None
    notes: tuple[str, ...] = ()  # how the files were read, a sentence each
    trait: str = ""  # what was rated, as the table names it
    group_columns: tuple[str, ...] = ()  # the headings that `groups` came from

    def __len__(self) -> int:
        return len(self.files)

    @property
    def class_counts(self) -> dict[str, int]:
        counts = np.bincount(self.labels, minlength=len(self.scale))
        return dict(zip(self.scale.names, counts.tolist(), strict=True))

    @property
    def histograms(self) -> np.ndarray:
        """[N, K] the share of each image's votes in each class."""
        return self.votes / self.votes.sum(1, keepdims=True)

    @property
    def panel_sizes(self) -> np.ndarray:
        """[N] each image's number of votes. A mean counts as one."""
        return np.maximum(self.votes.sum(1, dtype=float).round(2), 1)

    @property
    def classes_are_of_means(self) -> bool:
        """Whether an image's class is that of its mean rating, and not its most frequent vote."""
        return self.kind == "means" or self.scale.is_binned

    @property
    def score_range(self) -> np.ndarray:
        """[2] the lowest and highest score. Binned scores reach beyond the centres of the end bins."""
        reach = np.r_[self.scale.values, self.scores]
        return np.array([reach.min(), reach.max()])

    @property
    def groups_by_column(self) -> dict[str, np.ndarray]:
        """[N] each image's group, for each group column."""
        if self.groups is None:
            return {}
        return dict(zip(self.group_columns or ("group",), np.atleast_2d(self.groups.T), strict=True))

    @property
    def group_rows(self) -> dict[str, np.ndarray]:
        """The rows of each group. With several group columns, a group is named as in "sex: female"."""
        columns = self.groups_by_column
        return {
            f"{heading}: {group}" if len(columns) > 1 else str(group): np.flatnonzero(column == group)
            for heading, column in columns.items()
            for group in np.unique(column)
        }

    def _columns(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def take(self, rows: np.ndarray) -> Self:
        """The dataset of these distinct rows, in this order."""
        changes: dict = {name: column[rows] for name, column in self._columns().items()}
        changes["official"] = {name: mask[rows] for name, mask in self.official.items()}
        if self.ratings is not None:
            new_row = np.full(len(self), -1)
            new_row[rows] = np.arange(len(changes["files"]))
            image = new_row[self.ratings.image]
            kept = image >= 0
            changes["ratings"] = Ratings(image[kept], self.ratings.rater[kept], self.ratings.value[kept])
        return dataclasses.replace(self, **changes)

    def save(self, path: Path) -> None:
        """Write one `.npz` file, which holds no pickle."""
        header = {key: getattr(self, key) for key in ("name", "kind", "notes", "trait", "group_columns")}
        arrays: dict = self._columns() | {f"official.{name}": mask for name, mask in self.official.items()}
        if self.ratings is not None:
            arrays |= {f"ratings.{name}": column for name, column in vars(self.ratings).items()}
        texts = {}
        for key in [key for key, column in arrays.items() if column.dtype == object]:
            distinct, arrays[key] = factorise(arrays[key])  # As fixed-width text, one long name would widen all.
            texts[key] = distinct.tolist()
        write_arrays(path, arrays | {"header": json.dumps(header | vars(self.scale) | {"texts": texts})})

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            arrays = dict(stored)
        header = json.loads(arrays.pop("header").item())
        arrays |= {key: np.array(texts, object)[arrays[key]] for key, texts in header.get("texts", {}).items()}

        def section(prefix: str) -> dict[str, np.ndarray]:
            return {key.removeprefix(prefix): arrays.pop(key) for key in [*arrays] if key.startswith(prefix)}

        official, ratings = section("official."), section("ratings.")
        return cls(
            name=header["name"],
            kind=header["kind"],
            notes=tuple(header["notes"]),
            trait=header.get("trait", ""),
            group_columns=tuple(header.get("group_columns", ())),
            scale=Scale(tuple(header["names"]), tuple(header["values"])),
            official=official,
            ratings=Ratings(**ratings) if ratings else None,
            **arrays,
        )


def unrated(files: np.ndarray, paths: np.ndarray) -> Dataset:
    """Photos alone, to be prepared as rated ones are. Their ratings mean nothing."""
    zeros = np.zeros(len(paths), np.int32)
    return Dataset("photos", Scale(("0",), (0,)), files, paths, np.ones((len(paths), 1)), zeros, zeros)


def factorise(texts: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct texts as str objects, in order of appearance, and each text's place among them."""
    places: dict[str, int] = defaultdict(itertools.count().__next__)
    codes = np.fromiter(map(places.__getitem__, texts), np.int32)
    return np.array([*places], object), codes


def labels_of(votes: np.ndarray, scores: np.ndarray, scale: Scale, ties: Ties = "nearest_mean") -> np.ndarray:
    """[N] each image's class: for a slider its mean's bin, since the fullest bin is mostly chance."""
    return scale.nearest(scores) if scale.is_binned else majority_class(votes, scale, ties=ties)


def majority_class(votes: np.ndarray, scale: Scale, *, ties: Ties) -> np.ndarray:
    """[N] the most voted class. A tie goes to the lower class, or first to the one nearest the mean vote."""
    if ties == "lower":
        return votes.argmax(1).astype(np.int32)
    values = np.asarray(scale.values)
    distance = np.abs(values - (votes @ values / votes.sum(1))[:, None]).round(9)
    return np.where(votes == votes.max(1, keepdims=True), distance, np.inf).argmin(1).astype(np.int32)
