"""The kinds of part, and what they hand to each other. B counts a batch's images, K classes and S samples."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
import optax
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Dataset, Scale
from fbp_jax.core.outputs import Outputs
from fbp_jax.data.splits import Split
from fbp_jax.engine.feed import Batch, Columns, Input, Inputs
from fbp_jax.engine.loop import Trainer
from fbp_jax.engine.optimizers import Metrics, Tree
from fbp_jax.maths.diffusion import Schedule

Array = Any  # JAX's on a device, or NumPy's on the host


@dataclass(frozen=True)
class TrainingSet:
    ratings: Dataset
    inputs: Inputs
    unit: np.ndarray  # [N] rows with the same number are held out together
    split: Split


class PriorOutput(NamedTuple):
    probs: Array  # [B, K] each class's chance of being the majority class
    score: Array  # [B] the expected mean rating
    mean: Array  # [B, K] what the diffusion is centred on
    condition: Array  # [B, C] what the denoiser is told
    embedding: Array = None  # [B, F] for noticing unfamiliar pictures
    streams: tuple[Array, ...] = ()  # [B, K] further means, of a prior with several streams
    difficulty: Array = None  # [B] the error to expect in the score, as a multiple of the usual one
    votes: Array = None  # [B, K] the expected share of the votes in each class
    error: Array = None  # [B] the variance of the image's value around the score
    noise: Array = None  # [B] the variance of one vote around that value


class FittedPrior(NamedTuple):
    variables: Tree
    held_out: PriorOutput | None = None  # [N, ...] for each known image as if unseen, if the prior can tell


class Learner(NamedTuple):
    optimizer: optax.GradientTransformation
    step: Callable[[Tree, Batch], tuple[Tree, Metrics]]  # on a state from `optimizers.train_state`


class Prior(Protocol):
    """Made as `Prior(config.prior, scale, backbone)`, where `backbone()` builds an `ImageNetwork`."""

    input: Input

    def fit(self, data: TrainingSet, start: Tree, trainer: Trainer) -> FittedPrior:
        """Learn from `data`. `start` has the backbone's starting variables."""

    def predict(self, variables: Tree, inputs: jax.Array) -> PriorOutput:
        """For a batch of this prior's `input`. Images are in [0, 1]."""

    def learner(self, steps: int) -> Learner | None:
        """How to go on learning while the denoiser trains, if this prior does."""
        return None


class TargetBatch(NamedTuple):
    """One training batch's diffusion problem."""

    clean: jax.Array  # [B, size]
    mean: jax.Array  # [B, size]
    condition: jax.Array  # [B, C]
    weight: jax.Array  # [B], summing to 1


class Samples(NamedTuple):
    """What the samples say about each image. `Outputs` explains all but the first."""

    probs: Array  # [B, K]; None if the model has no denoiser
    spread: Array = None
    sampled_votes: Array = None
    diverged: Array = None
    sample_probs: Array = None
    width: Array = None
    p_value: Array = None


class Unseen(NamedTuple):
    """Rated images, with predictions that err as those for new images will."""

    ratings: Dataset
    prior: PriorOutput
    unit: np.ndarray


class CalibrationSet(NamedTuple):
    """Images whose ratings the model may use, with what it says about them."""

    ratings: Dataset
    prior: PriorOutput
    samples: Samples
    unit: np.ndarray
    is_val: np.ndarray
    accuracy: float  # out of fold, of the prior or of a ridge that stands in for it
    unseen: Unseen


class Readout(Protocol):
    """From the prior's outputs and the samples to calibrated probabilities, scores and intervals."""

    def __init__(self, settings: ConfigDict, scale: Scale) -> None:
        """`settings` are `config.correction`."""

    def calibration_rows(self, split: Split) -> np.ndarray: ...

    def calibrate(self, data: CalibrationSet, transition: np.ndarray) -> Tree:
        """The constants of `read`."""

    def read(self, constants: Tree, prior: PriorOutput, samples: Samples, panel_size: Array = None) -> Outputs:
        """An interval is for the mean of `panel_size` new votes; by default, as many as a training image had.

        It takes NumPy's arrays, or JAX's when a run is exported.
        """


class Target(Protocol):
    """What is diffused. Made as `Target(config.diffusion, scale, seed)`."""

    size: int  # of the vector
    readout: type[Readout]

    def fit(self, data: TrainingSet, prior: PriorOutput) -> tuple[Tree, Columns]:
        """Constants to keep with the model, and columns for training. `prior` is for the training rows."""

    def training_batch(self, constants: Tree, prior: PriorOutput, batch: Batch, key: jax.Array) -> TargetBatch: ...

    def start(self, constants: Tree, prior: PriorOutput, key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The sampler's mean, condition and starting noise, each broadcasting against [B, S, ...]."""

    def summarise(self, constants: Tree, prior: PriorOutput, samples: jax.Array) -> Samples:
        """From the samples [B, S, size]."""


@dataclass(frozen=True)
class Trial:
    """What a loss is given: one training step's labels and noise, and the denoiser to try on them."""

    schedule: Schedule
    target: TargetBatch
    t: jax.Array  # [B, 1]
    noise: jax.Array  # [B, size]
    streams: tuple[jax.Array, ...]  # the prior's further means
    transition: jax.Array  # [K, K]; the identity if the matrix is off in the loss
    temperature: float
    denoiser: Callable[[jax.Array, jax.Array], jax.Array]  # (noisy, condition) -> predicted noise

    def run(self, stream: jax.Array | None = None) -> tuple[jax.Array, jax.Array]:
        """The noisy labels and the noise predicted for them, around the prior or around one of its streams."""
        mean, condition = (self.target.mean, self.target.condition) if stream is None else (stream, stream)
        noisy = self.schedule.add_noise(self.target.clean, mean, self.noise, self.t)
        return noisy, self.denoiser(noisy, condition)

    def mean_square(self, errors: jax.Array) -> jax.Array:
        return (self.target.weight * (errors**2).mean(-1)).sum()


Loss = Callable[[Trial], Metrics]  # of which "loss" is minimised
