"""Priors on frozen features: a ridge regression, and a head that calibrates it on held-out predictions."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Scale
from fbp_jax.core.progress import working
from fbp_jax.engine.feed import Input
from fbp_jax.engine.loop import Trainer
from fbp_jax.engine.optimizers import Tree
from fbp_jax.maths import expansion
from fbp_jax.maths.heads import LINEAR, SOFTMAX, cross_fit
from fbp_jax.maths.ridge import Ridge
from fbp_jax.models.network import ImageNetwork
from fbp_jax.parts.interfaces import Array, FittedPrior, Prior, PriorOutput, TrainingSet

_KNOTS = np.linspace(-2, 2, 5, dtype=np.float32)  # in standard deviations of the scores
_DIFFICULTIES = (0.5, 2)
_HALF_WEIGHT_VOTES = 2  # An image with this many votes counts half as much as one with very many.


def _basis(estimates: jax.Array | np.ndarray) -> jax.Array:
    """The head's inputs from the ridge's estimates [B, 1 + K]: a standardised score, then a histogram."""
    score, histogram = estimates[:, :1], 4 * estimates[:, 1:]
    bumps = jnp.exp(-((score - _KNOTS) ** 2))
    # The products let each class's share matter only in the range of scores where it tells something.
    products = (bumps[:, :, None] * (histogram - histogram.mean(1, keepdims=True))[:, None]).reshape(len(score), -1)
    return jnp.concatenate([jnp.ones_like(score), 4 * score, histogram, bumps, products], 1)


class RidgePrior(Prior):
    """Predicts the vote histogram, the majority class and the mean score from cached features."""

    input: Input = "features"

    def __init__(self, settings: ConfigDict, scale: Scale, backbone: Callable[[], ImageNetwork]) -> None:
        self.settings, self.scale, self.width = settings, scale, backbone().width

    def predict(self, variables: Tree, inputs: jax.Array) -> PriorOutput:
        features = inputs.astype(jnp.float32)
        with jax.default_matmul_precision("highest"):
            linear = (expansion.expand(variables, features) - variables["centre"]) @ variables["weights"]
            estimates, difficulty = jnp.split(linear + variables["offset"], [1 + len(self.scale)], 1)
            outputs = jnp.hstack([_basis(estimates) @ variables["head"], difficulty])
        embedding = features[:, : self.width]
        return self._from_head(variables, outputs, embedding)._replace(embedding=embedding)

    def _from_head(self, variables: Tree, outputs: Array, embedding: Array) -> PriorOutput:
        classes = len(self.scale)
        of_class, of_vote, score, difficulty = jnp.split(outputs, [classes, 2 * classes, 2 * classes + 1], 1)
        histogram, score = jax.nn.softmax(of_vote), jnp.clip(score[:, 0], *variables["score_range"])
        clipped = jnp.clip(difficulty[:, 0], *_DIFFICULTIES) if self.settings.difficulty else None
        return PriorOutput(jax.nn.softmax(of_class), score, histogram, histogram, difficulty=clipped)

    def fit(self, data: TrainingSet, start: Tree, trainer: Trainer) -> FittedPrior:
        features, rows = data.inputs.features, data.split.known
        with trainer.timing("prior"), working(f"{trainer.prefix}prior: fitting a ridge to {len(rows):,} images"):
            ratings, unit = data.ratings.take(rows), data.unit[rows]
            votes, scores = ratings.votes.sum(1), ratings.scores
            weight = votes / (votes + _HALF_WEIGHT_VOTES)
            variables, factor = expansion.fit(features, rows, self.settings.components)

            def inputs(some: np.ndarray) -> np.ndarray:
                return expansion.expand(variables, features[rows[some]].astype(np.float32)) * factor

            ridge = Ridge(inputs, weight, unit)
            fits = [ridge.fit(np.column_stack([(scores - scores.mean()) / (scores.std() + 1e-9), ratings.histograms]))]

            basis = np.asarray(_basis(fits[0].held_out), np.float64)
            evidence = (1 + _HALF_WEIGHT_VOTES) * weight  # 1 for a single vote
            heads = [
                cross_fit(SOFTMAX, basis, np.eye(len(self.scale))[ratings.labels], np.ones(len(rows)), unit),
                cross_fit(SOFTMAX, basis, ratings.histograms, evidence, unit),
                cross_fit(LINEAR, basis, scores[:, None], evidence, unit),
            ]
            head, outputs = (np.hstack(parts) for parts in zip(*heads, strict=True))
            if self.settings.difficulty:
                misses = np.abs(scores - outputs[:, -1]) * np.sqrt(weight)
                fits.append(ridge.fit(misses[:, None] / (misses.mean() + 1e-9)))
                outputs = np.hstack([outputs, fits[1].held_out])
        held_out = np.full((len(data.ratings), outputs.shape[1]), np.nan, np.float32)
        held_out[rows] = outputs
        variables = variables | {
            "centre": ridge.centre / factor,
            "weights": np.hstack([fit.weights for fit in fits]) * factor[:, None],
            "offset": np.hstack([fit.offset for fit in fits]),
            "head": head,
            "score_range": ratings.score_range,
        }
        variables = jax.tree.map(np.float32, variables | self._constants(data))
        embeddings = features[:, : self.width]
        return FittedPrior(variables, jax.device_get(jax.jit(self._from_head)(variables, held_out, embeddings)))

    def _constants(self, data: TrainingSet) -> Tree:
        return {}


class FeaturePrior(RidgePrior):
    """LRA-diffusion: centred on zero and told the features. The ridge only stands in as "the prior alone"."""

    def _from_head(self, variables: Tree, outputs: Array, embedding: Array) -> PriorOutput:
        found = super()._from_head(variables, outputs, embedding)
        if self.settings.embedding == "ridge":
            condition = 2 * (found.mean - 1 / len(self.scale))
        else:  # Centred and of about unit length, so that hundreds of features do not drown the label beside them.
            condition = (embedding - variables["centre"][: self.width]) / variables["length"]
        return found._replace(mean=jnp.zeros_like(found.mean), condition=condition)

    def _constants(self, data: TrainingSet) -> Tree:
        embeddings = data.inputs.features[data.split.train, : self.width].astype(np.float32)
        return {"length": np.sqrt(embeddings.var(0).sum()) + 1e-6}
