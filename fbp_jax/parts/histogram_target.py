"""Diffusing a panel's result, its vote histogram and mean score, as a standardised departure from the prior."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Scale
from fbp_jax.engine.feed import Batch, Columns
from fbp_jax.maths.diffusion import Schedule
from fbp_jax.parts.interfaces import Guide, Job, Tree
from fbp_jax.parts.label_targets import Draw

_FOR_SAMPLES = np.s_[:, None]
_TIE_WIDTH = 0.02  # Shares of a sampled panel this close split the win, so probabilities vary smoothly.
_MODEL_ERROR = 0.1  # A first guess at the prior's error, as a share of one vote's variance; the rest is learned.


class _Guess(NamedTuple):
    """What this target takes from the prior."""

    mean: jax.Array  # [..., K] the histogram
    score: jax.Array
    difficulty: jax.Array | None

    @classmethod
    def of(cls, prior: Mapping[str, Any], axes: Any = ...) -> Self:
        return jax.tree.map(lambda x: x[axes], cls(*(prior[name] for name in cls._fields)))


class HistogramTarget:
    """Each sample is a plausible panel, of a size drawn from the training images' own."""

    def __init__(self, config: ConfigDict, scale: Scale) -> None:
        self.config, self.size = config, len(scale) + 1
        values = np.array(scale.values, np.float32)
        self.positions = (values - values[0]) / (values[-1] - values[0])

    def _frame(self, prior: _Guess, votes: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The prior's guess [..., K + 1] at a panel's result, and how far a panel of `votes` strays from it."""
        histogram = prior.mean
        centre = (histogram * self.positions).sum(-1, keepdims=True)
        of_score = (histogram * (self.positions - centre) ** 2).sum(-1, keepdims=True)
        variance = jnp.concatenate([histogram * (1 - histogram), of_score], -1) + 0.01
        guess = jnp.concatenate([histogram, prior.score[..., None]], -1)
        spread = jnp.sqrt(variance * (1 / votes[..., None] + _MODEL_ERROR))
        return guess, spread if prior.difficulty is None else spread * prior.difficulty[..., None]

    def _condition(self, prior: _Guess, votes: jax.Array) -> jax.Array:
        cues = [jnp.log(votes) / 2 - 1] + ([] if prior.difficulty is None else [4 * jnp.log(prior.difficulty)])
        histogram, *cues = jnp.broadcast_arrays(prior.mean, *(cue[..., None] for cue in cues))
        return jnp.concatenate([4 * jnp.sqrt(histogram) - 1.5, *(cue[..., :1] for cue in cues)], -1)

    def fit(self, job: Job, prior: dict[str, np.ndarray]) -> tuple[Tree, Columns]:
        rows, votes = job.split.train, job.data.votes.sum(1)
        result = np.column_stack([job.data.histograms, job.data.scores]).astype(np.float32)
        guess, spread = self._frame(_Guess.of(prior), jnp.asarray(votes[rows]))
        gain = np.sqrt(np.mean(np.square((result[rows] - guess) / spread), axis=0)) + 1e-6
        pairs = -(-self.config.diffusion.samples // 2)
        sizes = np.quantile(votes[rows], (np.arange(pairs) + 0.5) / pairs, method="nearest")
        constants = {"gain": gain, "panel_sizes": np.tile(sizes, 2), "noise": self._starting_noise(pairs)}
        return constants, {"result": result, "votes": votes}

    def _starting_noise(self, pairs: int) -> np.ndarray:
        """[2 * pairs, size] in opposite pairs, and widened by as much as DDIM will narrow it."""
        settings = self.config.diffusion
        noise = np.random.default_rng([self.config.seed, 4]).normal(size=(pairs, self.size))
        if pairs > 2 * self.size:
            # Every image gets these few draws, so their chance correlations would never average out.
            noise = np.linalg.qr(noise)[0] * pairs**0.5
        if settings.sampler == "ddim":
            schedule = Schedule(settings.num_steps, settings.beta_start, settings.beta_end)
            noise /= max(schedule.ddim_shrinkage(settings.sampling_steps), 0.5)
        return np.concatenate([noise, -noise]).astype(np.float32)

    def draw(self, constants: Tree, guide: Guide, batch: Batch, key: jax.Array) -> Draw:
        prior = _Guess.of(guide._asdict())
        guess, spread = self._frame(prior, batch["votes"])
        clean = (batch["result"] - guess) / (spread * constants["gain"])
        weight = jnp.full(len(clean), 1 / len(clean))
        return Draw(clean, jnp.zeros_like(clean), self._condition(prior, batch["votes"]), weight)

    def begin(self, constants: Tree, guide: Guide, key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        mean = jnp.zeros((len(guide.mean), 1, self.size))
        condition = self._condition(_Guess.of(guide._asdict(), _FOR_SAMPLES), constants["panel_sizes"])
        return mean, condition, constants["noise"]

    def finish(self, constants: Tree, guide: Guide, samples: jax.Array) -> dict[str, jax.Array]:
        guess, spread = self._frame(_Guess.of(guide._asdict(), _FOR_SAMPLES), constants["panel_sizes"])
        panels = guess + samples * spread * constants["gain"]
        wins = jax.nn.softmax(panels[..., :-1] / _TIE_WIDTH).mean(1)
        return {"before": wins, "spread": panels[..., -1].std(1) + 1e-9}
