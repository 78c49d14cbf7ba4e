"""The shipped recipes. The files in `configs/` are thin entry points to these."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from fbp_jax.settings.config import Layers, from_layers
from fbp_jax.settings.keys import DEFAULTS
from fbp_jax.settings.methods import method_layer

# The paper's noise schedule in a tenth of the steps, so that a short run visits each step often enough.
_SHORT_CHAIN = {"diffusion.num_steps": 100, "diffusion.beta_start": 1e-3, "diffusion.beta_end": 0.2}
_CHECKED_MATRIX = {"data.val_share": 0.1, "correction.at_inference": "if_better"}
_OWN = {"method": "panel", "data.split": "auto", "data.frame_faces": "auto"}
# What `fbp distil` changes in the default recipe.
STUDENT = {
    "batch_size": 32,
    "data.image_size": 160,
    "data.val_share": 0.1,
    "augment.degrees": 5.0,
    "augment.jitter": 0.1,
    "prior.backbone": "mobilevit_xs",
    "prior.epochs": 10,
    "prior.optimizer": "adam",
    "prior.learning_rate": 4e-4,
    "prior.schedule": "cosine",
}

PRESETS: dict[str, dict[str, Any]] = {
    "scut5500": {"data.name": "scut5500"},
    "scut500": {"data.name": "scut500", "data.enlarge": True},
    "lsafbd": {"data.name": "lsafbd"},
    "celeba": {"data.name": "celeba"},
    "scut5500_cpu": _SHORT_CHAIN
    | _CHECKED_MATRIX
    | {
        "data.name": "scut5500",
        "data.image_size": 160,
        "batch_size": 32,
        "prior.backbone": "resnet18",
        "prior.epochs": 5,
        "prior.optimizer": "adam",
        "prior.learning_rate": 1e-3,
        "prior.schedule": "cosine",
        "diffusion.encoder_image_size": 32,
        "diffusion.width": 128,
        "diffusion.epochs": 8,
        "diffusion.eval_every": 0,
        "diffusion.learning_rate": 2e-2,
    },
    "scut5500_frozen": {
        "data.name": "scut5500",
        "prior.kind": "ridge",
        "prior.backbone": "siglip2_base",
        "prior.components": 64,
        "diffusion.encoder": "features",
    },
    "scut5500_best": _OWN | {"data.name": "scut5500", "prior.backbone": "siglip2_large", "data.image_size": 256},
    "demo": _SHORT_CHAIN
    | _CHECKED_MATRIX
    | {
        "data.name": "demo",
        "data.image_size": 48,
        "miniature": True,
        "batch_size": 32,
        "prior.weights": "none",
        "prior.embedding": "ridge",
        "prior.epochs": 12,
        "prior.optimizer": "adam",
        "prior.learning_rate": 3e-3,
        "prior.schedule": "cosine",
        "diffusion.width": 64,
        "diffusion.epochs": 20,
        "diffusion.eval_every": 0,
        "diffusion.learning_rate": 1e-2,
    },
    "own": _OWN,
}


def preset(name: str, spelled_out: Mapping[str, Any] | None = None) -> ConfigDict:
    """A fresh copy of a shipped recipe.

    `spelled_out` repeats its values for a reader to edit. Only those that were changed count as chosen, so that
    another method still brings its own budget.
    """
    values = {"name": name} | PRESETS[name]
    method = values.pop("method", DEFAULTS["method"])
    layers = Layers(method_layer(method), values, {})
    config = from_layers(layers)
    config.update_from_flattened_dict({k: v for k, v in (spelled_out or {}).items() if v != layers.values.get(k)})
    return config
