"""Priors on frozen features: a ridge regression, and a head that calibrates it on held-out predictions."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from fbp_jax.data.dataset import Scale
from fbp_jax.data.feed import Batch, Columns
from fbp_jax.features import summary_width
from fbp_jax.heads import LINEAR, SOFTMAX, cross_fit
from fbp_jax.parts.base import Guide, Job, Tree
from fbp_jax.ridge import fit_ridge

_KNOTS = np.linspace(-2, 2, 5, dtype=np.float32)  # in standard deviations of the scores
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
        self.scale, self.summary = scale, summary_width(config)

    def guide(self, variables: Tree, batch: Batch) -> Guide:
        features, classes = batch["features"].astype(jnp.float32), len(self.scale)
        outputs = batch.get("held_out")
        if outputs is None:
            with jax.default_matmul_precision("highest"):
                estimates = (features - variables["centre"]) @ variables["weights"] + variables["offset"]
                outputs = _basis(estimates) @ variables["head"]
        probs, histogram = jax.nn.softmax(outputs[:, :classes]), jax.nn.softmax(outputs[:, classes:-1])
        score = jnp.clip(outputs[:, -1], *variables["score_range"])
        return Guide(probs, score, histogram, histogram, features[:, : self.summary])

    def fit(self, job: Job) -> tuple[Tree, Columns]:
        """The column `held_out` makes `guide` answer for each known image as if it had not seen that image."""
        features, rows = job.features(), job.split.known
        with job.trainer.timing(job.stage_name("prior")):
            data, unit = job.data.take(rows), job.unit[rows]
            votes, scores = data.votes.sum(1), data.scores
            weight = votes / (votes + _HALF_WEIGHT_VOTES)
            targets = np.column_stack([(scores - scores.mean()) / (scores.std() + 1e-9), data.histograms])
            ridge = fit_ridge(features, rows, targets, weight, unit)

            basis = np.asarray(_basis(ridge.held_out), np.float64)
            evidence = (1 + _HALF_WEIGHT_VOTES) * weight  # 1 for a single vote
            heads = [
                cross_fit(SOFTMAX, basis, np.eye(len(self.scale))[data.labels], np.ones(len(rows)), unit),
                cross_fit(SOFTMAX, basis, data.histograms, evidence, unit),
                cross_fit(LINEAR, basis, scores[:, None], evidence, unit),
            ]
            head, outputs = (np.hstack(parts) for parts in zip(*heads, strict=True))
        held_out = np.full((len(job.data), outputs.shape[1]), np.nan, np.float32)
        held_out[rows] = outputs
        variables = {"centre": ridge.centre, "weights": ridge.weights, "offset": ridge.offset, "head": head}
        variables["score_range"] = data.score_range
        return jax.tree.map(np.float32, variables), {"features": features, "held_out": held_out}


class FeaturePrior(RidgePrior):
    """LRA-diffusion: centred on zero and told the features. The ridge only stands in as "the prior alone"."""

    def guide(self, variables: Tree, batch: Batch) -> Guide:
        guide = super().guide(variables, batch)
        # Centred and of about unit length, so that hundreds of features do not drown the label beside them.
        condition = (guide.embedding - variables["centre"][: self.summary]) / variables["length"]
        return guide._replace(mean=jnp.zeros_like(guide.mean), condition=condition)

    def fit(self, job: Job) -> tuple[Tree, Columns]:
        variables, columns = super().fit(job)
        summaries = job.features()[job.split.train, : self.summary].astype(np.float32)
        return variables | {"length": np.sqrt(summaries.var(0).sum()) + 1e-6}, columns
