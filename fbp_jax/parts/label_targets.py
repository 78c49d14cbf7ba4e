"""Diffusing a one-hot label: the image's own, or a neighbour's."""

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Scale
from fbp_jax.engine.feed import Batch, Columns
from fbp_jax.engine.optimizers import Tree
from fbp_jax.maths.diffusion import label_log_probs
from fbp_jax.parts.interfaces import PriorOutput, Readout, Samples, TargetBatch, TrainingSet
from fbp_jax.parts.readouts import LabelReadout

_NEIGHBOURS = 10
_RUNAWAY = 10  # A label's coordinates should be near 0 or 1.


class OneHotTarget:
    readout: type[Readout] = LabelReadout

    def __init__(self, settings: ConfigDict, scale: Scale, seed: int) -> None:
        self.settings, self.size = settings, len(scale)

    def fit(self, data: TrainingSet, prior: PriorOutput) -> tuple[Tree, Columns]:
        return {}, {}

    def training_batch(self, constants: Tree, prior: PriorOutput, batch: Batch, key: jax.Array) -> TargetBatch:
        count = len(prior.mean)
        return TargetBatch(
            jax.nn.one_hot(batch["label"], self.size), prior.mean, prior.condition, jnp.full(count, 1 / count)
        )

    def start(self, constants: Tree, prior: PriorOutput, key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        settings = self.settings
        deterministic = settings.sampler == "ddim" and settings.samples == 1
        noise = jax.random.normal(key, (settings.samples, self.size))
        return prior.mean[:, None], prior.condition[:, None], jnp.zeros_like(noise) if deterministic else noise

    def summarise(self, constants: Tree, prior: PriorOutput, samples: jax.Array) -> Samples:
        # An undertrained denoiser can send a chain off to infinity. Such a sample is replaced by the prior.
        sane = (jnp.abs(samples) < _RUNAWAY).all(-1, keepdims=True)
        samples, diverged = jnp.where(sane, samples, prior.mean[:, None]), (~sane).mean((1, 2))
        probs = jax.nn.softmax(label_log_probs(samples, self.settings.temperature))
        count = samples.shape[1]
        if count == 1:
            return Samples(probs[:, 0], diverged=diverged)
        # The samples vote, and their mean probability, worth one vote, settles ties.
        shares = (jax.nn.one_hot(probs.argmax(-1), self.size).sum(1) + probs.mean(1)) / (count + 1)
        return Samples(shares, diverged=diverged, **sample_statistics(probs, shares))


def sample_statistics(probs: jax.Array, shares: jax.Array) -> dict[str, jax.Array]:
    """CARD's outputs from each sample's probabilities [B, S, K]: 95% widths, and a paired test of the top two."""
    count = probs.shape[1]
    top = jnp.take_along_axis(probs, jax.lax.top_k(shares, 2)[1][:, None], axis=-1)
    gaps = top[..., 0] - top[..., 1]
    mean, error = gaps.mean(1), gaps.std(1, ddof=1) / count**0.5
    t = jnp.where(mean == 0, 0, mean / error)
    low, high = jnp.quantile(probs, jnp.array([0.025, 0.975]), axis=1)
    p_value = jax.scipy.special.betainc((count - 1) / 2, 0.5, (count - 1) / (count - 1 + t**2))
    return {"sample_probs": probs.mean(1), "width": high - low, "p_value": p_value}


def nearest_others(points: np.ndarray, count: int) -> np.ndarray:
    """[N, count] each point's nearest other points, by Euclidean distance."""
    points = points.astype(np.float32)
    points -= points.mean(0)
    norms, found = (points**2).sum(1), []
    for start in range(0, len(points), 256):
        distances = norms - 2 * points[start : start + 256] @ points.T
        distances[np.arange(len(distances)), start + np.arange(len(distances))] = np.inf
        found.append(np.argpartition(distances, count - 1, axis=1)[:, :count].copy())
    return np.concatenate(found)


class NeighbourTarget(OneHotTarget):
    """LRA-diffusion: a label drawn from the image's own and its neighbours', weighted by how many agree."""

    def fit(self, data: TrainingSet, prior: PriorOutput) -> tuple[Tree, Columns]:
        rows, labels = data.split.train, data.ratings.labels
        count = min(_NEIGHBOURS, len(rows) - 1)
        others = nearest_others(prior.condition, count)
        candidates = np.zeros((len(labels), count + 1), np.int32)
        candidates[rows] = np.column_stack([labels[rows], np.sort(labels[rows[others]])])
        return {}, {"candidates": candidates}

    def training_batch(self, constants: Tree, prior: PriorOutput, batch: Batch, key: jax.Array) -> TargetBatch:
        candidates = batch["candidates"]
        picks = jax.random.randint(key, (len(candidates), 1), 0, candidates.shape[1])
        drawn = jnp.take_along_axis(candidates, picks, axis=1)
        agreeing = (candidates == drawn).sum(1)
        return TargetBatch(
            jax.nn.one_hot(drawn[:, 0], self.size), prior.mean, prior.condition, agreeing / agreeing.sum()
        )
