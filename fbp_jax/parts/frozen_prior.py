"""Priors on frozen features: a ridge regression, and a head that calibrates it on held-out predictions."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Scale
from fbp_jax.core.progress import working
from fbp_jax.engine.features import summary_width
from fbp_jax.engine.feed import Batch, Columns
from fbp_jax.maths import expansion
from fbp_jax.maths.heads import LINEAR, SOFTMAX, cross_fit
from fbp_jax.maths.ridge import Ridge
from fbp_jax.parts.interfaces import Guide, Job, Tree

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


class RidgePrior:
    """Predicts the vote histogram, the majority class and the mean score from cached features."""

    sees_images = False
    keeps_learning = False

    def __init__(self, config: ConfigDict, scale: Scale, dtype: DTypeLike) -> None:
        self.settings, self.scale, self.summary = config.prior, scale, summary_width(config)

    def guide(self, variables: Tree, batch: Batch) -> Guide:
        features, classes = batch["features"].astype(jnp.float32), len(self.scale)
        outputs = batch.get("held_out")
        if outputs is None:
            with jax.default_matmul_precision("highest"):
                inputs = expansion.expand(variables, features) - variables["centre"]
                estimates, difficulty = jnp.split(inputs @ variables["weights"] + variables["offset"], [1 + classes], 1)
                outputs = jnp.hstack([_basis(estimates) @ variables["head"], difficulty])
        of_class, of_vote, score, difficulty = jnp.split(outputs, [classes, 2 * classes, 2 * classes + 1], 1)
        histogram = jax.nn.softmax(of_vote)
        return Guide(
            jax.nn.softmax(of_class),
            jnp.clip(score[:, 0], *variables["score_range"]),
            histogram,
            histogram,
            features[:, : self.summary],
            difficulty=jnp.clip(difficulty[:, 0], *_DIFFICULTIES) if self.settings.difficulty else None,
        )

    def fit(self, job: Job) -> tuple[Tree, Columns]:
        """The column `held_out` makes `guide` answer for each known image as if it had not seen that image."""
        features, rows = job.features(), job.split.known
        name = job.stage_name("prior")
        with job.trainer.timing(name), working(f"{name}: fitting a ridge to {len(rows):,} images"):
            data, unit = job.data.take(rows), job.unit[rows]
            votes, scores = data.votes.sum(1), data.scores
            weight = votes / (votes + _HALF_WEIGHT_VOTES)
            variables, factor = expansion.fit(features, rows, self.settings.components)

            def inputs(some: np.ndarray) -> np.ndarray:
                return expansion.expand(variables, features[rows[some]].astype(np.float32)) * factor

            ridge = Ridge(inputs, weight, unit)
            fits = [ridge.fit(np.column_stack([(scores - scores.mean()) / (scores.std() + 1e-9), data.histograms]))]

            basis = np.asarray(_basis(fits[0].held_out), np.float64)
            evidence = (1 + _HALF_WEIGHT_VOTES) * weight  # 1 for a single vote
            heads = [
                cross_fit(SOFTMAX, basis, np.eye(len(self.scale))[data.labels], np.ones(len(rows)), unit),
                cross_fit(SOFTMAX, basis, data.histograms, evidence, unit),
                cross_fit(LINEAR, basis, scores[:, None], evidence, unit),
            ]
            head, outputs = (np.hstack(parts) for parts in zip(*heads, strict=True))
            if self.settings.difficulty:
                misses = np.abs(scores - outputs[:, -1]) * np.sqrt(weight)
                fits.append(ridge.fit(misses[:, None] / (misses.mean() + 1e-9)))
                outputs = np.hstack([outputs, fits[1].held_out])
        held_out = np.full((len(job.data), outputs.shape[1]), np.nan, np.float32)
        held_out[rows] = outputs
        variables = variables | {
            "centre": ridge.centre / factor,
            "weights": np.hstack([fit.weights for fit in fits]) * factor[:, None],
            "offset": np.hstack([fit.offset for fit in fits]),
            "head": head,
            "score_range": data.score_range,
        }
        return jax.tree.map(np.float32, variables), {"features": features, "held_out": held_out}


class FeaturePrior(RidgePrior):
    """LRA-diffusion: centred on zero and told the features. The ridge only stands in as "the prior alone"."""

    def guide(self, variables: Tree, batch: Batch) -> Guide:
        guide = super().guide(variables, batch)
        # Centred and of about unit length, so that hundreds of features do not drown the label beside them.
        condition = (guide.embedding - variables["centre"][: self.summary]) / variables["length"]
        if self.settings.embedding == "ridge":
            condition = 2 * (guide.mean - 1 / len(self.scale))
        return guide._replace(mean=jnp.zeros_like(guide.mean), condition=condition)

    def fit(self, job: Job) -> tuple[Tree, Columns]:
        variables, columns = super().fit(job)
        summaries = job.features()[job.split.train, : self.summary].astype(np.float32)
        return variables | {"length": np.sqrt(summaries.var(0).sum()) + 1e-6}, columns
