"""Priors that are fine-tuned on the labels: the paper's classifier, and DiffMIC's two streams."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Scale
from fbp_jax.engine import devices
from fbp_jax.engine.feed import Batch, Columns
from fbp_jax.engine.loop import Stage
from fbp_jax.engine.optimizers import Metrics, descend, half_cosine, learner, optimizer
from fbp_jax.models.backbones import BACKBONES
from fbp_jax.models.classifiers import Classifier, DualGuidance
from fbp_jax.models.network import ImageNetwork
from fbp_jax.parts.interfaces import Guide, Job, Tree, training_images


class ClassifierPrior:
    """A backbone and a linear head, trained with cross-entropy and then frozen."""

    sees_images = True
    keeps_learning = False
    backbones: tuple[str, ...] = ("backbone",)

    def __init__(self, config: ConfigDict, scale: Scale, dtype: DTypeLike) -> None:
        self.config, self.scale = config, scale
        backbone = BACKBONES[config.prior.backbone]
        self.network = self.build(*(backbone.build(small=config.miniature, dtype=dtype) for _ in self.backbones))

    def build(self, *backbones: ImageNetwork) -> nn.Module:
        return Classifier(backbones[0], len(self.scale))

    def guide(self, variables: Tree, batch: Batch) -> Guide:
        """`batch["image"]` is in [0, 1]."""
        logits = devices.in_pieces(functools.partial(self.network.apply, train=False), variables, batch["image"])
        probs = nn.softmax(logits.joint)
        score = (probs * jnp.array(self.scale.values)).sum(-1)
        return Guide(probs, score, probs, probs, logits.embedding, tuple(map(nn.softmax, logits.streams)))

    def optimizer(self, steps: int) -> optax.GradientTransformation:
        settings = self.config.prior
        rate = (
            half_cosine(settings.learning_rate, steps, 0.05)
            if settings.schedule == "cosine"
            else settings.learning_rate
        )
        return optimizer(settings.optimizer, rate, weight_decay=settings.weight_decay)

    def learn(self, state: Tree, tx: optax.GradientTransformation, batch: Batch) -> tuple[Tree, Metrics]:
        def loss(variables: Tree) -> tuple[Metrics, Tree]:
            logits, statistics = self.network.apply(variables, batch["image"], True, mutable=["batch_stats"])
            losses = optax.softmax_cross_entropy_with_integer_labels(logits.joint, batch["label"])
            return {
                "loss": losses.mean(),
                "accuracy": (logits.joint.argmax(-1) == batch["label"]).mean(),
            }, statistics

        return descend(state, tx, loss)

    def stage(self, job: Job) -> Stage:
        config, steps = self.config, job.steps(self.config.prior.epochs)
        tx = self.optimizer(steps)

        def init(key: jax.Array, backbone: Tree) -> Tree:
            images = jnp.zeros((2, config.data.image_size, config.data.image_size, 3))
            variables = dict(self.network.init(key, images, False))
            for collection, values in backbone.items():
                variables[collection] = {**variables[collection], **dict.fromkeys(self.backbones, values)}
            return learner(variables, tx)

        def step(state: Tree, _: Tree, batch: Batch, key: jax.Array) -> tuple[Tree, Metrics]:
            return self.learn(state, tx, batch | {"image": training_images(batch, key, config)})

        return Stage(
            job.stage_name("prior"),
            init,
            step,
            fixed=job.backbone,
            steps=steps,
            batch_size=config.batch_size,
            examples=job.examples,
            columns={"label": job.data.labels},
            images=True,
            identity=job.identity("prior", ignoring=("diffusion.", "correction.")),
        )

    def fit(self, job: Job) -> tuple[Tree, Columns]:
        return job.trainer.fit(self.stage(job))["variables"], {}


class DualPrior(ClassifierPrior):
    """Global and local streams, which go on learning while the denoiser trains."""

    keeps_learning = True
    backbones = ("backbone", "local_backbone")

    def build(self, *backbones: ImageNetwork) -> nn.Module:
        return DualGuidance(backbones[0], backbones[1], len(self.scale))
