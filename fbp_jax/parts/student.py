"""Distillation (Hinton et al., 2015): a small backbone learns to give a teacher's outputs and features."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fbp_jax.data.splits import spaced
from fbp_jax.engine.feed import Batch, Images, example_batch
from fbp_jax.engine.loop import Trainer
from fbp_jax.engine.optimizers import Metrics, Tree, gradient_step, train_state
from fbp_jax.models.layers import BatchNorm, Dense
from fbp_jax.models.network import ImageNetwork, pool
from fbp_jax.parts.trained_prior import fine_tuning_optimizer, with_backbones

_COMPONENTS = 256  # of the teacher's features
_SAMPLE = 2560  # images that those are estimated from


class Student(nn.Module):
    """A backbone, and a head that serves only for teaching it."""

    backbone: ImageNetwork
    outputs: int

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        # Adam moves all the head's weights at once. Centred, small inputs keep that from throwing the outputs about.
        features = BatchNorm(train, name="norm")(pool(self.backbone(images, train)))
        return Dense(self.outputs, name="head")(4 * features.shape[1] ** -0.5 * features)


def lesson(outputs: np.ndarray, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """[N, T] the teacher's outputs, then its features' leading components. Over `rows`, each half has variance 1."""
    sample = features[spaced(rows, _SAMPLE)].astype(np.float32)
    mean, spread = sample.mean(0), sample.std(0) + 1e-6
    sample = (sample - mean) / spread
    axes = np.linalg.qr(sample.T @ np.linalg.eigh(sample @ sample.T)[1][:, ::-1][:, :_COMPONENTS])[0]
    blocks = np.array_split(features, 1 + len(features) // _SAMPLE)
    components = np.vstack([(block - mean) / spread @ axes for block in blocks])
    halves = ((half - half[rows].mean(0)) / (half[rows].var(0).sum() + 1e-12) ** 0.5 for half in (outputs, components))
    return np.hstack([*halves], dtype=np.float32)


def teach(
    backbone: ImageNetwork, start: Tree, images: Images, targets: np.ndarray, rows: np.ndarray, trainer: Trainer
) -> Tree:
    """The backbone's variables, once it gives each image's `targets` for any augmented view of it."""
    network, columns = Student(backbone, targets.shape[1]), {"label": targets, "image": images}
    steps = trainer.steps(rows, trainer.config.prior.epochs)
    tx = fine_tuning_optimizer(trainer.config.prior, steps)

    def init(key: jax.Array, start: Tree) -> Tree:
        variables = with_backbones(network.init(key, example_batch(columns)["image"], False), start)
        head = variables["params"]["head"]
        variables["params"]["head"] = jax.tree.map(jnp.zeros_like, head)  # It begins at the targets' mean.
        return train_state(variables, tx)

    def loss(batch: Batch, variables: Tree) -> tuple[Metrics, Tree]:
        found, statistics = network.apply(variables, batch["image"], True, mutable=["batch_stats"])
        return {"loss": ((found - batch["label"]) ** 2).sum(1).mean()}, statistics

    def step(state: Tree, start: Tree, batch: Batch, key: jax.Array) -> tuple[Tree, Metrics]:
        return gradient_step(state, tx, functools.partial(loss, batch))

    taught = trainer.fit(trainer.stage("prior", init, step, start, steps, rows, columns))["variables"]
    return {collection: taught[collection]["backbone"] for collection in start}
