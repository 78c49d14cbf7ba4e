"""A method's parts put together, and its path from an image to the sampler's outputs."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Scale
from fbp_jax.core.errors import FbpError
from fbp_jax.engine import devices
from fbp_jax.engine.augment import to_unit_range
from fbp_jax.engine.feed import Batch
from fbp_jax.maths.diffusion import Schedule, ancestral, ddim
from fbp_jax.models.backbones import BACKBONES
from fbp_jax.models.denoiser import Denoiser, ImageEncoding, VelocityDenoiser
from fbp_jax.parts.frozen_prior import FeaturePrior, RidgePrior
from fbp_jax.parts.histogram_target import HistogramTarget
from fbp_jax.parts.interfaces import Guide, Tree
from fbp_jax.parts.label_targets import NeighbourTarget, OneHotTarget
from fbp_jax.parts.losses import LOSSES
from fbp_jax.parts.trained_prior import ClassifierPrior, DualPrior

PRIORS: dict[str, Any] = {
    "classifier": ClassifierPrior,
    "dual": DualPrior,
    "ridge": RidgePrior,
    "features": FeaturePrior,
}
TARGETS: dict[str, Any] = {
    "one_hot": OneHotTarget,
    "neighbours": NeighbourTarget,
    "histogram": HistogramTarget,
}


def _choose(table: Mapping[str, Any], config: ConfigDict, key: str) -> Any:
    if config[key] not in table:
        raise FbpError(f"{key} must be one of {', '.join(table)}, not {config[key]!r}.")
    return table[config[key]]


def check_parts(config: ConfigDict) -> None:
    """Refuse, before any work, parts that do not exist or do not go together."""
    _choose(PRIORS, config, "prior.kind")
    _choose(BACKBONES, config, "prior.backbone")
    _choose(TARGETS, config, "diffusion.target")
    _choose(LOSSES, config, "diffusion.loss")
    _choose({"none": None} | BACKBONES, config, "diffusion.encoder")
    _choose({"none": None} | BACKBONES, config, "prior.second_backbone")
    settings = config.diffusion
    if config.prior.second_backbone != "none" and PRIORS[config.prior.kind].sees_images:
        raise FbpError("prior.second_backbone is for frozen features, as in --method panel. Set it to none.")
    if settings.loss == "mmd" and config.prior.kind != "dual":
        raise FbpError("diffusion.loss=mmd needs the two streams of prior.kind=dual.")
    if settings.target == "histogram" and (config.prior.kind != "ridge" or settings.loss == "harmonic"):
        raise FbpError("diffusion.target=histogram needs prior.kind=ridge, and the noise or velocity loss.")
    if config.miniature and config.prior.weights != "none":
        raise FbpError("Miniature networks have no pretrained weights. Add --config.miniature=false.")


class Model:
    """The networks and rules of a config. It holds no weights: those are a tree, passed to each call."""

    WEIGHTS = ("prior", "denoiser", "target")  # the branches of that tree which `outputs` reads

    def __init__(self, config: ConfigDict, scale: Scale, dtype: DTypeLike = jnp.float32) -> None:
        settings = config.diffusion
        self.config, self.scale = config, scale
        self.prior = _choose(PRIORS, config, "prior.kind")(config, scale, dtype)
        self.target = _choose(TARGETS, config, "diffusion.target")(config, scale)
        self.schedule = Schedule(settings.num_steps, settings.beta_start, settings.beta_end)
        self.encodes = settings.encoder != "none"
        self.sees_images = self.encodes or self.prior.sees_images
        self.denoiser: nn.Module = VelocityDenoiser(self.target.size, settings.width, self.schedule)
        if self.encodes:
            backbone = _choose(BACKBONES, config, "diffusion.encoder").build(small=config.miniature, dtype=dtype)
            encoder = ImageEncoding(backbone, settings.width, settings.encoder_image_size, dtype)
            self.denoiser = Denoiser(encoder, self.target.size, settings.width, settings.num_steps, dtype)
        self._guide = devices.replicating(lambda variables, batch: self.prior.guide(variables, _scaled(batch)))
        self._sample = devices.replicating(self._draw_samples)

    def guide(self, variables: Tree, batch: Batch) -> Guide:
        """What the prior says about a batch of uint8 images, or of their features."""
        wanted = ("image",) if self.prior.sees_images else ("features", "held_out")
        return self._guide(variables, {name: batch[name] for name in wanted if name in batch})

    def outputs(self, weights: Tree, batch: Batch) -> dict[str, jax.Array]:
        """The prior's and the sampler's raw outputs for each image. `readout.read` makes predictions of them."""
        guide = self.guide(weights["prior"], batch)
        return self._sample(weights["denoiser"], weights["target"], guide, batch["image"] if self.encodes else None)

    def _draw_samples(self, variables: Tree, constants: Tree, guide: Guide, images: jax.Array | None) -> dict:
        settings = self.config.diffusion
        encoding: Any = None
        if images is not None:
            encoding = self.denoiser.apply(variables, to_unit_range(images), False, method="encode")
            encoding = encoding[:, None]
        # One key for all images, so that no result depends on the rest of the batch.
        start_key, chain_key = jax.random.split(jax.random.key(self.config.seed))
        mean, condition, noise = self.target.begin(constants, guide, start_key)
        start = mean + noise
        condition = jnp.broadcast_to(condition, (*start.shape[:2], condition.shape[-1]))

        def denoise(noisy: jax.Array, t: jax.Array) -> Any:
            return self.denoiser.apply(variables, encoding, noisy, condition, t, False)

        if settings.sampler == "ddim":
            samples = ddim(self.schedule, denoise, mean, start, settings.sampling_steps)
        else:
            samples = ancestral(self.schedule, denoise, mean, start, chain_key)
        of_prior = {"prior_probs": guide.probs, "prior_score": guide.score, "embedding": guide.embedding}
        return of_prior | self.target.finish(constants, guide, samples)


def _scaled(batch: Batch) -> Batch:
    return batch | {"image": to_unit_range(batch["image"])} if "image" in batch else batch
