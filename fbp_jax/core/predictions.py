"""Predictions, and the columns that `predictions.csv` and `fbp predict` share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image

from fbp_jax.core.dataset import Scale
from fbp_jax.core.outputs import Outputs

Photo = str | Path | np.ndarray | Image.Image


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

    def row(self) -> dict[str, Any]:
        """The values under the names of the CSV columns."""
        named = vars(self) | {"class": self.predicted_class} | {f"p_{k}": p for k, p in self.probabilities.items()}
        return {name: value for name, value in named.items() if name not in ("predicted_class", "probabilities")}


class Scorer(Protocol):
    def predict(self, photos: Photo | Iterable[Photo]) -> Iterator[Prediction]:
        """One prediction for each photo, in order. A folder stands for the photos in it."""


def columns(scale: Scale) -> list[str]:
    return ["file", "class", *(f"p_{name}" for name in scale.names), "score", "score_low", "score_high"]


def from_outputs(files: Sequence[str], outputs: Outputs, scale: Scale) -> Iterator[Prediction]:
    for row, file in enumerate(files):
        probs = outputs.probs[row]
        score, low, high = (None if column is None else float(column[row]) for column in outputs.model[1:])
        chances = dict(zip(scale.names, probs.tolist(), strict=True))
        yield Prediction(str(file), scale.names[probs.argmax()], chances, score, low, high)
