"""Priors on frozen features: a ridge regression, and a head that calibrates it on held-out predictions."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from fbp_jax.data.dataset import Scale
from fbp_jax.data.feed import Batch, Columns
from fbp_jax.features import summary_width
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


def fit_softmax(inputs: np.ndarray, outcomes: np.ndarray, penalty: float = 1.0) -> np.ndarray:
    """[F, K] weights of a multinomial regression on counts [N, K]. The first input is the constant."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    shape, totals = (inputs.shape[1], outcomes.shape[1]), outcomes.sum(1, keepdims=True)
    penalties = np.r_[0.01, np.full(shape[0] - 1, penalty)][:, None]

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(shape)
        log_probs = log_softmax(inputs @ weights, axis=1)
        loss = (penalties * weights**2).sum() / 2 - (outcomes * log_probs).sum()
        return loss, (penalties * weights + inputs.T @ (totals * np.exp(log_probs) - outcomes)).ravel()

    return minimize(objective, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B").x.reshape(shape)


class RidgePrior:
    """Predicts the vote histogram, the majority class and the mean score from cached features."""

    sees_images = False
    keeps_learning = False

    def __init__(self, config: ConfigDict, scale: Scale, dtype: DTypeLike) -> None:
        self.scale, self.summary = scale, summary_width(config)

    def guide(self, variables: Tree, batch: Batch) -> Guide:
        features = batch["features"].astype(jnp.float32)
        with jax.default_matmul_precision("highest"):
            estimates = batch.get("held_out")
            if estimates is None:
                estimates = (features - variables["centre"]) @ variables["weights"] + variables["offset"]
            basis = _basis(estimates)
            probs, histogram = (
                jax.nn.softmax(basis @ variables["majority"]),
                jax.nn.softmax(basis @ variables["histogram"]),
            )
            score = jnp.clip(basis @ variables["score"], *variables["score_range"])
        return Guide(probs, score, histogram, histogram, features[:, : self.summary])

    def fit(self, job: Job) -> tuple[Tree, Columns]:
        """The column `held_out` makes `guide` answer for each known image as if it had not seen that image."""
        features, rows = job.features(), job.split.known
        with job.trainer.timing(job.stage_name("prior")):
            scores, histograms, votes = (
                job.data.scores[rows],
                job.data.histograms[rows],
                job.data.votes[rows].sum(1),
            )
            weight = votes / (votes + _HALF_WEIGHT_VOTES)
            targets = np.column_stack([(scores - scores.mean()) / (scores.std() + 1e-9), histograms])
            ridge = fit_ridge(features, rows, targets, weight, job.unit[rows])
            basis = np.asarray(_basis(ridge.held_out), np.float64)
            penalty = np.diag(np.r_[0, np.ones(basis.shape[1] - 1)]) * 10
            reach = (*self.scale.values, scores.min(), scores.max())
            variables = {
                "centre": ridge.centre,
                "weights": ridge.weights,
                "offset": ridge.offset,
                "majority": fit_softmax(basis, np.eye(len(self.scale))[job.data.labels[rows]]),
                "histogram": fit_softmax(basis, histograms * (1 + _HALF_WEIGHT_VOTES) * weight[:, None]),
                "score": np.linalg.solve(basis.T * weight @ basis + penalty, basis.T * weight @ scores),
                "score_range": np.array([min(reach), max(reach)]),
            }
        held_out = np.full((len(job.data), targets.shape[1]), np.nan, np.float32)
        held_out[rows] = ridge.held_out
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
