"""The tables of parts, and a config's parts put together."""

import functools
from collections.abc import Callable, Mapping

import jax.numpy as jnp
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Scale
from fbp_jax.core.errors import FbpError
from fbp_jax.engine.features import sources
from fbp_jax.engine.feed import Input
from fbp_jax.maths.diffusion import Schedule
from fbp_jax.models.backbones import BACKBONES
from fbp_jax.models.denoiser import Denoiser, FeatureEncoding, ImageEncoding, VelocityDenoiser
from fbp_jax.models.network import ImageNetwork
from fbp_jax.parts.diffusion_model import DiffusionModel
from fbp_jax.parts.frozen_prior import FeaturePrior, RidgePrior
from fbp_jax.parts.histogram_target import HistogramTarget
from fbp_jax.parts.interfaces import Prior, Target
from fbp_jax.parts.label_targets import NeighbourTarget, OneHotTarget
from fbp_jax.parts.losses import LOSSES
from fbp_jax.parts.readouts import StudentReadout
from fbp_jax.parts.trained_prior import ClassifierPrior, DualPrior
from fbp_jax.settings.config import reads_photos

PRIORS: dict[str, Callable[[ConfigDict, Scale, Callable[[], ImageNetwork]], Prior]] = {
    "classifier": ClassifierPrior,
    "dual": DualPrior,
    "ridge": RidgePrior,
    "features": FeaturePrior,
}
TARGETS: dict[str, Callable[[ConfigDict, Scale, int], Target]] = {
    "one_hot": OneHotTarget,
    "neighbours": NeighbourTarget,
    "histogram": HistogramTarget,
}
_ENCODER_INPUTS: dict[str, tuple[Input, ...]] = {"none": (), "features": ("features",)}  # Backbones read the image.


def build_model(config: ConfigDict, scale: Scale, dtype: DTypeLike = jnp.float32) -> DiffusionModel:
    settings = config.diffusion
    target = _choose(TARGETS, config, "diffusion.target")(settings, scale, config.seed)
    schedule = Schedule(settings.num_steps, settings.beta_start, settings.beta_end)
    encoder: ImageEncoding | FeatureEncoding | None = None
    if settings.encoder == "features":
        encoder = FeatureEncoding(sources(config)["backbone"].build().width, settings.width, dtype)
    elif settings.encoder != "none":
        backbone = _choose(BACKBONES, config, "diffusion.encoder").build(small=config.miniature, dtype=dtype)
        encoder = ImageEncoding(backbone, settings.width, settings.encoder_image_size, settings.identity_init, dtype)
    denoisers = {
        "timed": Denoiser(encoder, target.size, settings.width, settings.num_steps, dtype),
        "velocity": VelocityDenoiser(target.size, settings.width, schedule),
        "none": None,
    }
    return DiffusionModel(
        prior=build_prior(config, scale, dtype),
        target=target,
        denoiser=denoisers[settings.denoiser],
        encoder_inputs=_ENCODER_INPUTS.get(settings.encoder, ("image",)),
        loss=lambda trial: LOSSES[settings.loss](trial),  # A run opens without a loss that the user added.
        readout=(StudentReadout if config.prior.teacher else target.readout)(config.correction, scale),
        schedule=schedule,
        settings=settings,
        correction=config.correction,
        seed=config.seed,
    )


def build_prior(config: ConfigDict, scale: Scale, dtype: DTypeLike = jnp.float32) -> Prior:
    if not reads_photos(config):
        return RidgePrior(config.prior, scale, None)
    build = functools.partial(sources(config)["backbone"].build, dtype)
    return _choose(PRIORS, config, "prior.kind")(config.prior, scale, build)


def check_parts(config: ConfigDict) -> None:
    """Refuse, before any work, parts that do not exist or do not go together."""
    settings, prior = config.diffusion, config.prior
    _choose(LOSSES, config, "diffusion.loss")
    _choose({**_ENCODER_INPUTS, **BACKBONES}, config, "diffusion.encoder")
    model = build_model(config, Scale(("0", "1"), (0, 1)))
    if prior.second_backbone != "none" and model.prior.input != "features":
        raise FbpError("prior.second_backbone is for frozen features, as in --method panel. Set it to none.")
    if settings.encoder == "features" and model.prior.input != "features":
        raise FbpError("diffusion.encoder=features reads a frozen prior's features. Set prior.kind=ridge.")
    if settings.loss == "mmd" and prior.kind != "dual":
        raise FbpError("diffusion.loss=mmd needs the two streams of prior.kind=dual.")
    if settings.target == "histogram" and (prior.kind != "ridge" or settings.loss == "harmonic"):
        raise FbpError("diffusion.target=histogram needs prior.kind=ridge, and the noise or velocity loss.")
    if settings.denoiser != "timed" and settings.encoder != "none":
        raise FbpError("Only diffusion.denoiser=timed has an encoder. Set that, or diffusion.encoder to none.")
    if config.miniature and prior.weights != "none" and not sources(config)["backbone"].run:
        raise FbpError("Miniature networks have no pretrained weights. Add --config.miniature=false.")


def _choose[T](table: Mapping[str, T], config: ConfigDict, key: str) -> T:
    if config[key] not in table:
        raise FbpError(f"{key} must be one of {', '.join(table)}, not {config[key]!r}.")
    return table[config[key]]
