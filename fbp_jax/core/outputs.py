"""A model's outputs for N images in K classes, as arrays."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np


class Forecast(NamedTuple):
    """One answer for each image: the whole model's, or its prior's alone."""

    probs: np.ndarray  # [N, K] each class's chance of being the majority class
    score: np.ndarray  # [N] the expected mean rating
    low: np.ndarray | None = None  # [N] its 90% interval, if the method has one
    high: np.ndarray | None = None
    votes: np.ndarray | None = None  # [N, K] the expected share of the votes in each class, likewise


@dataclass(frozen=True)
class Outputs:
    """A run stores these under the same names. What a method does not give is None."""

    probs: np.ndarray
    score: np.ndarray
    prior_probs: np.ndarray
    prior_score: np.ndarray
    before: np.ndarray  # [N, K] the samples' class probabilities, blended with the prior's
    after: np.ndarray  # [N, K] the same after the transition matrix
    samples: np.ndarray | None = None  # [N, K] the samples' alone
    sampled_score: np.ndarray | None = None  # [N] the mean class under sampled labels' final probabilities
    low: np.ndarray | None = None
    high: np.ndarray | None = None
    prior_low: np.ndarray | None = None
    prior_high: np.ndarray | None = None
    votes: np.ndarray | None = None
    sampled_votes: np.ndarray | None = None  # [N, K] the same, from the samples
    spread: np.ndarray | None = None  # [N] the standard deviation of the sampled scores
    diverged: np.ndarray | None = None  # [N] the share of the samples that ran away
    sample_probs: np.ndarray | None = None  # CARD's: [N, K] the mean of the samples' probabilities,
    width: np.ndarray | None = None  # [N, K] the width of their 95% range,
    p_value: np.ndarray | None = None  # and [N] of a paired test between the two leading classes

    @property
    def model(self) -> Forecast:
        return Forecast(self.probs, self.score, self.low, self.high, self.votes)

    @property
    def prior(self) -> Forecast:
        return Forecast(self.prior_probs, self.prior_score, self.prior_low, self.prior_high, self.votes)

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def take(self, rows: Any) -> Self:
        return dataclasses.replace(self, **{name: value[rows] for name, value in self.arrays().items()})

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in parts[0].arrays()})


@dataclass(frozen=True, kw_only=True)
class HeldOut(Outputs):
    """Outputs for images that the model did not train on."""

    rows: np.ndarray  # [N] in the dataset
    unit: np.ndarray  # [N] one number for the copies of a picture, or the photos of a subject
    majority: np.ndarray  # [N] the commonest class among that model's training images
    constant: np.ndarray | None = None  # [N] their mean rating
