"""A method is a choice of parts: the keys in which it differs from FBP-Diffusion."""

from typing import Any

from ml_collections import ConfigDict

from fbp_jax.core.errors import FbpError
from fbp_jax.settings.config import Layers, assigned_keys, flatten, from_layers
from fbp_jax.settings.keys import DEFAULTS, FROZEN_PRIORS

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
    "classifier": _UNCORRECTED
    | {"prior.backbone": "swin_tiny", "diffusion.denoiser": "none", "diffusion.encoder": "none"},
    "panel": _FROZEN
    | {
        "batch_size": 128,
        "data.cross_validate_below": 2000,  # One test split is then too noisy to be worth a fifth of the data.
        "data.val_share": 0.15,
        "prior.kind": "ridge",
        "prior.backbone": "siglip2_base",
        "prior.components": 64,
        "prior.difficulty": True,
        "prior.raters": True,
        "diffusion.target": "histogram",
        "diffusion.loss": "velocity",
        "diffusion.denoiser": "none",  # The keys below are for "velocity", which hardly beats the prior.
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

# What makes a method the method that it is, a group of keys for each part. The other keys are size and budget.
_PARTS = (
    ("prior.kind", "prior.backbone", "prior.second_backbone"),
    ("diffusion.target", "diffusion.loss"),
    ("diffusion.denoiser", "diffusion.encoder"),
    ("diffusion.sampler",),
    ("correction.in_loss", "correction.at_inference"),
)


def use_method(config: ConfigDict, name: str) -> None:
    """Give `config` the parts in which this method differs from its own, and its settings where none was chosen."""
    vars(config).update(vars(from_layers(with_method(layers_of(config), name))))


def method_layer(name: str) -> dict[str, Any]:
    if name not in METHODS:
        raise FbpError(f"There is no method {name!r}. Choose from: {', '.join(METHODS)}.")
    return METHODS[name] | {"method": name}


def layers_of(config: ConfigDict) -> Layers:
    """A config's layers, with every change made to it since as a choice. A method set in it is applied."""
    layers = vars(config).get("layers") or Layers(method_layer(config.method), {}, {})
    before, assigned = layers.values, assigned_keys(config)
    changed = {key: value for key, value in flatten(config).items() if key in assigned or value != before.get(key)}
    changed.pop("method", None)
    return Layers(method_layer(config.method), layers.preset, {**layers.chosen, **changed})


def with_method(layers: Layers, name: str) -> Layers:
    old, new = DEFAULTS | dict(layers.method), DEFAULTS | method_layer(name)
    replaced = {key for part in _PARTS if any(old[key] != new[key] for key in part) for key in part}
    if (
        "prior.kind" in replaced
        and new["prior.kind"] not in FROZEN_PRIORS
        and layers.values["diffusion.encoder"] == "features"
    ):
        replaced.add("diffusion.encoder")  # The features go with the prior that had them.
    preset, chosen = ({k: v for k, v in layer.items() if k not in replaced} for layer in (layers.preset, layers.chosen))
    return Layers(method_layer(name), preset, chosen)
