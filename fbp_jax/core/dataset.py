"""The dataset type in which every reader ends. N counts images and K classes."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

import numpy as np

from fbp_jax.core.storage import write_arrays


@dataclass(frozen=True)
class Scale:
    """Ordered classes, lowest first: what the user calls them, and the score that each stands for."""

    names: tuple[str, ...]
    values: tuple[float, ...]

    def __len__(self) -> int:
        return len(self.names)


@dataclass(frozen=True)
class Ratings:
    """Single votes with their raters, as three arrays of one length."""

    image: np.ndarray  # int: a row of the dataset
    rater: np.ndarray  # str
    value: np.ndarray  # float, on the scale's values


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
    groups: np.ndarray | None = None  # [N] str, for figures per group
    subjects: np.ndarray | None = None  # [N] str; rows that share one stay together; "" is unknown
    split: np.ndarray | None = None  # [N] "train", "val" or "test", where the user gave it
    official: Mapping[str, np.ndarray] = field(default_factory=dict)  # "fold1".., "official_60_40": test mask
    ratings: Ratings | None = None
    notes: tuple[str, ...] = ()  # how the files were read, a sentence each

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
    def score_range(self) -> np.ndarray:
        """[2] the lowest and highest score. Binned scores reach beyond the centres of the end bins."""
        reach = np.r_[self.scale.values, self.scores]
        return np.array([reach.min(), reach.max()])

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
        header = {"name": self.name, "kind": self.kind, "notes": self.notes, **vars(self.scale)}
        arrays: dict = self._columns() | {f"official.{name}": mask for name, mask in self.official.items()}
        if self.ratings is not None:
            arrays |= {f"ratings.{name}": column for name, column in vars(self.ratings).items()}
        write_arrays(path, arrays | {"header": json.dumps(header)})

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            arrays = dict(stored)
        header = json.loads(arrays.pop("header").item())

        def section(prefix: str) -> dict[str, np.ndarray]:
            return {key.removeprefix(prefix): arrays.pop(key) for key in [*arrays] if key.startswith(prefix)}

        official, ratings = section("official."), section("ratings.")
        return cls(
            name=header["name"],
            kind=header["kind"],
            notes=tuple(header["notes"]),
            scale=Scale(tuple(header["names"]), tuple(header["values"])),
            official=official,
            ratings=Ratings(**ratings) if ratings else None,
            **arrays,
        )


def majority_class(votes: np.ndarray, scale: Scale, *, ties: Literal["lower", "nearest_mean"]) -> np.ndarray:
    """[N] the most voted class. A tie goes to the lower class, or first to the one nearest the mean vote."""
    if ties == "lower":
        return votes.argmax(1).astype(np.int32)
    values = np.asarray(scale.values)
    distance = np.abs(values - (votes @ values / votes.sum(1))[:, None]).round(9)
    return np.where(votes == votes.max(1, keepdims=True), distance, np.inf).argmin(1).astype(np.int32)
