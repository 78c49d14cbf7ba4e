"""Diffusing a panel's result, its vote histogram and mean score, as a standardised departure from the prior."""

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Scale
from fbp_jax.engine.feed import Batch, Columns
from fbp_jax.engine.optimizers import Tree
from fbp_jax.maths.diffusion import Schedule
from fbp_jax.parts.interfaces import PriorOutput, Readout, Samples, TargetBatch, TrainingSet
from fbp_jax.parts.readouts import IntervalReadout

_TIE_WIDTH = 0.02  # Shares of a sampled panel this close split the win, so probabilities vary smoothly.
_MODEL_ERROR = 0.1  # A first guess at the prior's error, as a share of one vote's variance; the rest is learned.


def _for_samples(prior: PriorOutput) -> PriorOutput:
    return jax.tree.map(lambda x: x[:, None], prior)


class HistogramTarget:
    """Each sample is a plausible panel, of a size drawn from the training images' own."""

    readout: type[Readout] = IntervalReadout

    def __init__(self, settings: ConfigDict, scale: Scale, seed: int) -> None:
        self.settings, self.seed, self.size = settings, seed, len(scale) + 1
        values = np.array(scale.values, np.float32)
        self.positions = (values - values[0]) / (values[-1] - values[0])

    def _centre_and_spread(self, prior: PriorOutput, votes: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The prior's guess [..., K + 1] at a panel's result, and how far a panel of `votes` strays from it."""
        histogram = prior.mean
        centre = (histogram * self.positions).sum(-1, keepdims=True)
        of_score = (histogram * (self.positions - centre) ** 2).sum(-1, keepdims=True)
        variance = jnp.concatenate([histogram * (1 - histogram), of_score], -1) + 0.01
        guess = jnp.concatenate([histogram, prior.score[..., None]], -1)
        spread = jnp.sqrt(variance * (1 / votes[..., None] + _MODEL_ERROR))
        return guess, spread if prior.difficulty is None else spread * prior.difficulty[..., None]

    def _condition(self, prior: PriorOutput, votes: jax.Array) -> jax.Array:
        cues = [jnp.log(votes) / 2 - 1] + ([] if prior.difficulty is None else [4 * jnp.log(prior.difficulty)])
        histogram, *cues = jnp.broadcast_arrays(prior.mean, *(cue[..., None] for cue in cues))
        return jnp.concatenate([4 * jnp.sqrt(histogram) - 1.5, *(cue[..., :1] for cue in cues)], -1)

    def fit(self, data: TrainingSet, prior: PriorOutput) -> tuple[Tree, Columns]:
        rows, votes = data.split.train, data.ratings.votes.sum(1)
        result = np.column_stack([data.ratings.histograms, data.ratings.scores]).astype(np.float32)
        guess, spread = self._centre_and_spread(prior, jnp.asarray(votes[rows]))
        gain = np.sqrt(np.mean(np.square((result[rows] - guess) / spread), axis=0)) + 1e-6
        pairs = -(-self.settings.samples // 2)
        sizes = np.quantile(votes[rows], (np.arange(pairs) + 0.5) / pairs, method="nearest")
        constants = {"gain": gain, "panel_sizes": np.tile(sizes, 2), "noise": self._starting_noise(pairs)}
        return constants, {"result": result, "votes": votes}

    def _starting_noise(self, pairs: int) -> np.ndarray:
        """[2 * pairs, size] in opposite pairs, and widened by as much as DDIM will narrow it."""
        settings = self.settings
        noise = np.random.default_rng([self.seed, 4]).normal(size=(pairs, self.size))
        if pairs > 2 * self.size:
            # Every image gets these few draws, so their chance correlations would never average out.
            noise = np.linalg.qr(noise)[0] * pairs**0.5
        if settings.sampler == "ddim":
            schedule = Schedule(settings.num_steps, settings.beta_start, settings.beta_end)
            noise /= max(schedule.ddim_shrinkage(settings.sampling_steps), 0.5)
        return np.concatenate([noise, -noise]).astype(np.float32)

    def training_batch(self, constants: Tree, prior: PriorOutput, batch: Batch, key: jax.Array) -> TargetBatch:
        guess, spread = self._centre_and_spread(prior, batch["votes"])
        clean = (batch["result"] - guess) / (spread * constants["gain"])
        weight = jnp.full(len(clean), 1 / len(clean))
        return TargetBatch(clean, jnp.zeros_like(clean), self._condition(prior, batch["votes"]), weight)

    def start(self, constants: Tree, prior: PriorOutput, key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        mean = jnp.zeros((len(prior.mean), 1, self.size))
        condition = self._condition(_for_samples(prior), constants["panel_sizes"])
        return mean, condition, constants["noise"]

    def summarise(self, constants: Tree, prior: PriorOutput, samples: jax.Array) -> Samples:
        guess, spread = self._centre_and_spread(_for_samples(prior), constants["panel_sizes"])
        panels = guess + samples * spread * constants["gain"]
        wins = jax.nn.softmax(panels[..., :-1] / _TIE_WIDTH).mean(1)
        shares = jnp.maximum(panels[..., :-1].mean(1), 1e-3)
        return Samples(wins, panels[..., -1].std(1) + 1e-9, shares / shares.sum(-1, keepdims=True))
