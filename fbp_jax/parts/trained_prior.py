"""Priors that are fine-tuned on the labels: the paper's classifier, and DiffMIC's two streams."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Scale
from fbp_jax.engine import devices
from fbp_jax.engine.feed import Batch, Input, example_batch
from fbp_jax.engine.loop import Stage, Trainer
from fbp_jax.engine.optimizers import Metrics, Tree, gradient_step, half_cosine, optimizer, train_state
from fbp_jax.models.classifiers import Classifier, DualGuidance
from fbp_jax.models.network import ImageNetwork
from fbp_jax.parts.interfaces import FittedPrior, Learner, Prior, PriorOutput, TrainingSet


def fine_tuning_optimizer(settings: ConfigDict, steps: int) -> optax.GradientTransformation:
    """`settings` are `config.prior`."""
    cosine = half_cosine(settings.learning_rate, steps, 0.05)
    rate = cosine if settings.schedule == "cosine" else settings.learning_rate
    return optimizer(settings.optimizer, rate, weight_decay=settings.weight_decay)


def with_backbones(variables: Tree, start: Tree, names: tuple[str, ...] = ("backbone",)) -> Tree:
    """A new network's variables, with those of `start` in each of its backbones."""
    return {**variables, **{kind: variables[kind] | dict.fromkeys(names, values) for kind, values in start.items()}}


class ClassifierPrior(Prior):
    """A backbone and a linear head, trained with cross-entropy and then frozen."""

    input: Input = "image"
    backbones: tuple[str, ...] = ("backbone",)

    def __init__(self, settings: ConfigDict, scale: Scale, backbone: Callable[[], ImageNetwork]) -> None:
        self.settings, self.scale = settings, scale
        self.network = self.build(*(backbone() for _ in self.backbones))

    def build(self, *backbones: ImageNetwork) -> nn.Module:
        return Classifier(backbones[0], len(self.scale))

    def predict(self, variables: Tree, inputs: jax.Array) -> PriorOutput:
        logits = devices.in_pieces(functools.partial(self.network.apply, train=False), variables, inputs)
        probs = nn.softmax(logits.joint)
        score = (probs * jnp.array(self.scale.values)).sum(-1)
        return PriorOutput(probs, score, probs, probs, logits.embedding, tuple(map(nn.softmax, logits.streams)))

    def fit(self, data: TrainingSet, start: Tree, trainer: Trainer) -> FittedPrior:
        return FittedPrior(trainer.fit(self.stage(data, start, trainer))["variables"])

    def stage(self, data: TrainingSet, start: Tree, trainer: Trainer) -> Stage:
        steps = trainer.steps(data.split.train, self.settings.epochs)
        learner, columns = self._cross_entropy(steps), {"label": data.ratings.labels, "image": data.inputs.images}

        def init(key: jax.Array, start: Tree) -> Tree:
            variables = self.network.init(key, example_batch(columns)["image"], False)
            return train_state(with_backbones(variables, start, self.backbones), learner.optimizer)

        def step(state: Tree, start: Tree, batch: Batch, key: jax.Array) -> tuple[Tree, Metrics]:
            return learner.step(state, batch)

        return trainer.stage("prior", init, step, start, steps, data.split.train, columns)

    def _cross_entropy(self, steps: int) -> Learner:
        tx = fine_tuning_optimizer(self.settings, steps)

        def loss(batch: Batch, variables: Tree) -> tuple[Metrics, Tree]:
            logits, statistics = self.network.apply(variables, batch["image"], True, mutable=["batch_stats"])
            losses = optax.softmax_cross_entropy_with_integer_labels(logits.joint, batch["label"])
            return {"loss": losses.mean(), "accuracy": (logits.joint.argmax(-1) == batch["label"]).mean()}, statistics

        return Learner(tx, lambda state, batch: gradient_step(state, tx, functools.partial(loss, batch)))


class DualPrior(ClassifierPrior):
    """Global and local streams, which go on learning while the denoiser trains."""

    backbones = ("backbone", "local_backbone")

    def build(self, *backbones: ImageNetwork) -> nn.Module:
        return DualGuidance(backbones[0], backbones[1], len(self.scale))

    def learner(self, steps: int) -> Learner:
        return self._cross_entropy(steps)
