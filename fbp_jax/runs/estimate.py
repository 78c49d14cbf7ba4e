"""A rough forecast of a run's time on a CPU, made before anything is compiled."""

import logging
import time

import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.progress import duration

log = logging.getLogger("fbp_jax")

# One image's forward pass at 224 px, in GFLOP. MobileViT's is doubled, since memory and not arithmetic bounds it.
_FORWARD = {
    "mobilevit_xs": 3.0,
    "resnet18": 3.6,
    "dinov2_small": 12.0,
    "dinov2_base": 46.0,
    "siglip_base": 35.0,
    "siglip2_base": 35.0,
    "lenet": 0.0,
    "none": 0.0,
}
_LONG = 5400  # seconds


def gigaflops(config: ConfigDict, examples: int, held_out: int) -> float:
    if config.miniature:
        return 0.0
    settings = config.diffusion

    def forward(name: str, side: int) -> float:
        return _FORWARD.get(name, 4.0) * ((side or config.data.image_size) / 224) ** 2

    prior, encoder = forward(config.prior.backbone, 0), forward(settings.encoder, settings.encoder_image_size)
    denoiser = 4e-9 * settings.width**2
    calls = settings.samples * (settings.num_steps if settings.sampler == "ancestral" else settings.sampling_steps)
    epochs = min(settings.epochs, (settings.max_steps or np.inf) * config.batch_size / examples)
    each = prior + forward(config.prior.second_backbone, 0) + epochs * 3 * (encoder + denoiser)
    if config.prior.kind in ("classifier", "dual"):
        fine_tunings = config.correction.folds if config.correction.estimate == "out_of_fold" else 1
        each += prior * (3 * config.prior.epochs * fine_tunings + epochs)
    return examples * each + held_out * calls * denoiser


def warn_if_long(config: ConfigDict, examples: int, held_out: int, models: int) -> None:
    work = models * gigaflops(config, examples, held_out)
    if work < 10 * _LONG:
        return
    square, fastest = np.ones((1024, 1024), np.float32), np.inf
    for _ in range(3):
        began = time.perf_counter()
        square @ square
        fastest = min(fastest, time.perf_counter() - began)
    seconds = work / (0.7 * 2e-9 * 1024**3 / fastest)
    if seconds > _LONG:
        quicker = "--config scut5500_cpu, or --method panel, takes minutes on 5,500 images"
        if config.method == "panel":
            quicker = "A GPU is quicker, and so is --config.prior.backbone=dinov2_small, at a cost in accuracy"
        log.warning("On this CPU the run will take roughly %s. %s.", duration(seconds), quicker)
