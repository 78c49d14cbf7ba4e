"""Predictions, and the columns that `predictions.csv` and `fbp predict` share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image

from fbp_jax.core.dataset import Scale
from fbp_jax.core.errors import FbpError
from fbp_jax.core.outputs import Outputs

type Photo = str | Path | np.ndarray | Image.Image

_APART = "the most frequent vote lies outside the mean's interval, as when raters are divided"


@dataclass(frozen=True)
class Prediction:
    """What a run says about one photo. If `error` is set, the photo could not be read and nothing else is."""

    file: str
    predicted_class: str | None = None  # the likeliest majority class
    probabilities: Mapping[str, float] = field(default_factory=dict)  # each class's chance of being it
    score: float | None = None  # the panel's expected mean rating
    score_low: float | None = None  # its 90% interval, if the method has one
    score_high: float | None = None
    warning: str = ""  # a reason to doubt the score
    error: str = ""
    trait: str = ""  # in a run of several
    votes: Mapping[str, float] = field(default_factory=dict)  # the share of the votes that each class would get

    def row(self, *, votes: bool = False) -> dict[str, Any]:
        """The values under the names of the CSV columns."""
        row: dict[str, Any] = (
            {"file": self.file} | ({"trait": self.trait} if self.trait else {}) | {"class": self.predicted_class}
        )
        row |= {f"p_{name}": chance for name, chance in self.probabilities.items()}
        row |= {f"v_{name}": share for name, share in self.votes.items() if votes}
        return row | {name: vars(self)[name] for name in ("score", "score_low", "score_high", "warning", "error")}


class Scorer(Protocol):
    def predict(self, photos: Photo | Iterable[Photo], panel_size: float | None = None) -> Iterator[Prediction]:
        """One prediction for each photo and trait, in order. A folder stands for the photos in it."""

    def predict_content(self, name: str, content: bytes) -> tuple[np.ndarray | None, list[Prediction]]:
        """For a file that is in memory: the pixels that the network saw, if any, and each trait's prediction."""

    def predict_features(
        self, features: str | Path | np.ndarray, panel_size: float | None = None
    ) -> Iterator[Prediction]:
        """As `predict`, for each row of a features file, or of an array [N, D]."""

    def features(self, photos: Photo | Iterable[Photo]) -> Iterator[tuple[str, np.ndarray | FbpError]]:
        """Each photo's name, with its features [D] or the reason why it could not be read."""


def columns(scales: Sequence[Scale], *, votes: bool = False, last: Sequence[str] = ("warning", "error")) -> list[str]:
    """For a run with these traits' scales."""
    names = dict.fromkeys(name for scale in scales for name in scale.names)
    shares = [f"{prefix}_{name}" for prefix in ("pv" if votes else "p") for name in names]
    which = ["file", "trait"] if len(scales) > 1 else ["file"]
    return [*which, "class", *shares, "score", "score_low", "score_high", *last]


def from_outputs(
    files: Sequence[str], outputs: Outputs, scale: Scale, warnings: Sequence[str], trait: str = ""
) -> Iterator[Prediction]:
    classes = outputs.probs.argmax(1)
    apart = np.zeros(len(classes), bool)
    if outputs.low is not None and outputs.high is not None:
        apart = (classes < scale.nearest(outputs.low)) | (classes > scale.nearest(outputs.high))
    for row, (file, warning) in enumerate(zip(files, warnings, strict=True)):
        score, low, high = (None if column is None else float(column[row]) for column in outputs.model[1:4])
        chances = dict(zip(scale.names, outputs.probs[row].tolist(), strict=True))
        votes = {} if outputs.votes is None else dict(zip(scale.names, outputs.votes[row].tolist(), strict=True))
        warning = "; ".join(filter(None, [warning, _APART if apart[row] else ""]))
        yield Prediction(str(file), scale.names[classes[row]], chances, score, low, high, warning, "", trait, votes)
