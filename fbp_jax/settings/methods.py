"""A method is a choice of parts: the keys in which it differs from FBP-Diffusion."""

from typing import Any

from ml_collections import ConfigDict

from fbp_jax.errors import FbpError
from fbp_jax.settings.base import base_config, flatten

_UNCORRECTED = {"diffusion.loss": "noise", "correction.in_loss": False, "correction.at_inference": "never"}
_DIFFUSION = _UNCORRECTED | {"prior.backbone": "resnet18"}
_CARD = _DIFFUSION | {"diffusion.sampler": "ancestral", "diffusion.samples": 100}
_FROZEN = _UNCORRECTED | {"correction.estimate": "out_of_fold"}

METHODS: dict[str, dict[str, Any]] = {
    "fbp_diffusion": {},
    "diffusion_mobilevit": _UNCORRECTED,
    "diffusion": _DIFFUSION,
    "card": _CARD,
    "diffmic": _CARD | {"prior.kind": "dual", "prior.epochs": 15, "prior.learning_rate": 2e-4, "diffusion.loss": "mmd"},
    "cd_loop": _CARD
    | {
        "prior.backbone": "lenet",
        "prior.epochs": 100,
        "prior.optimizer": "nadam",
        "prior.weight_decay": 1e-4,
        "diffusion.encoder": "lenet",
        "diffusion.optimizer": "nadam",
    },
    "lra": _FROZEN | {"prior.kind": "features", "prior.backbone": "dinov2_small", "diffusion.target": "neighbours"},
    "panel": _FROZEN
    | {
        "batch_size": 128,
        "data.val_share": 0.15,
        "prior.kind": "ridge",
        "prior.backbone": "siglip2_base",
        "prior.components": 64,
        "prior.difficulty": True,
        "diffusion.target": "histogram",
        "diffusion.loss": "velocity",
        "diffusion.encoder": "none",
        "diffusion.width": 64,
        "diffusion.epochs": 100,
        "diffusion.max_steps": 4000,
        "diffusion.eval_every": 0,
        "diffusion.learning_rate": 1e-3,
        "diffusion.sampling_steps": 20,
        "diffusion.samples": 128,
    },
}

# What makes a method the method that it is. The other keys are size and budget.
PARTS = (
    "prior.kind",
    "prior.backbone",
    "prior.second_backbone",
    "diffusion.target",
    "diffusion.loss",
    "diffusion.encoder",
    "diffusion.sampler",
    "correction.in_loss",
    "correction.at_inference",
)


def use_method(config: ConfigDict, name: str, *, parts: tuple[str, ...] = PARTS) -> None:
    """Give `config` this method's `parts`, and its other settings where the config chose none."""
    if name not in METHODS:
        raise FbpError(f"There is no method {name!r}. Choose from: {', '.join(METHODS)}.")
    if name != config.defaults_from:
        base, now = flatten(base_config()), flatten(config)
        old, new = base | METHODS[config.defaults_from], base | METHODS[name]
        config.update_from_flattened_dict({k: new[k] for k in base if k in parts or now[k] == old[k]})
    config.method = config.defaults_from = name
