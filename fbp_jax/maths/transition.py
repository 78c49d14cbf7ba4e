"""The transition matrix. `transition[i, k]` is the chance of label k given predicted class i.

Rows sum to 1, and corrected probabilities are `probs @ transition`: nothing is ever transposed.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Estimate(NamedTuple):
    matrix: np.ndarray  # [K, K]
    mean_diagonal: float  # over the rows that were counted from any image


def estimate(classes: np.ndarray, outcomes: np.ndarray) -> Estimate:
    """Row i is the mean of `outcomes` [N, K] over the images whose entry in `classes` [N] is i.

    Predicted classes and one-hot labels give the paper's matrix; modal classes and vote histograms give
    the raters' own. A class with no image keeps the identity's row, which neither loses nor invents mass.
    """
    identity = np.eye(outcomes.shape[1])
    counts = identity[classes].T @ outcomes
    counted = counts.any(1)
    counts[~counted] = identity[~counted]
    matrix = (counts / counts.sum(1, keepdims=True)).astype(np.float32)
    return Estimate(matrix, float(matrix.diagonal()[counted].mean()))


def corrected_log_probs(log_probs: jax.Array, transition: jax.Array) -> jax.Array:
    """log(probs @ transition) for [..., K], in log space: at late timesteps the probabilities underflow."""
    return jax.nn.logsumexp(log_probs[..., :, None] + jnp.log(jnp.maximum(transition, 1e-8)), axis=-2)
