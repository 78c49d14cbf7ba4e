"""Every config key, at the paper's value. `docs/config.md` explains each."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from fbp_jax.data.ratings.options import ReadOptions

# At their defaults these are left out of a stage's name, so that the checkpoints of earlier studies are still found.
SINCE_FORMAT_2 = (
    *("prior.second_backbone", "prior.second_weights", "prior.components", "prior.difficulty"),
    *("data.read.where", "data.read.more_tables"),
)


def base_config() -> ConfigDict:
    """The paper's recipe, with no dataset chosen. It is locked: a mistyped key is an error."""
    keys: dict[str, Any] = {
        "name": "custom",
        "method": "fbp_diffusion",
        "defaults_from": "fbp_diffusion",  # the method whose settings are in force; see `use_method`
        "seed": 0,
        "batch_size": 16,
        "checkpoint_seconds": 300.0,
        "precision": "auto",
        "miniature": False,
        "data": {
            "name": "",
            "path": "",
            "split": "random",
            "fold": 0,
            "test_share": 0.2,
            "val_share": 0.0,
            "votes_per_image": 0,
            "image_size": 224,
            "frame_faces": False,
            "enlarge": False,
            "resident_mb": 1000,
            "read": dataclasses.asdict(ReadOptions()),
        },
        "augment": {"flip": True, "degrees": 10.0, "jitter": 0.2},
        "prior": {
            "kind": "classifier",
            "backbone": "mobilevit_xs",
            "weights": "default",
            "second_backbone": "none",
            "second_weights": "default",
            "epochs": 11,
            "optimizer": "amsgrad",
            "learning_rate": 1e-4,
            "schedule": "constant",
            "weight_decay": 0.0,
            "components": 0,
            "difficulty": False,
        },
        "correction": {"estimate": "in_sample", "folds": 5, "in_loss": True, "at_inference": "always"},
        "diffusion": {
            "target": "one_hot",
            "loss": "harmonic",
            "encoder": "resnet18",
            "encoder_image_size": 0,
            "width": 2048,
            "num_steps": 1000,
            "beta_start": 1e-4,
            "beta_end": 0.02,
            "epochs": 100,
            "max_steps": 0,
            "eval_every": 10,
            "optimizer": "adam",
            "learning_rate": 1e-4,
            "warmup_share": 0.04,
            "clip_norm": 1.0,
            "ema": 0.0,
            "sampler": "ddim",
            "sampling_steps": 10,
            "samples": 1,
            "temperature": 1.0,
        },
    }
    return ConfigDict(keys).lock()


def backbones(config: ConfigDict) -> dict[str, tuple[str, str]]:
    """The name and weights of the prior's one or two backbones, under their keys in a run's checkpoint."""
    prior = config.prior
    found = {"backbone": (prior.backbone, prior.weights)}
    if prior.second_backbone != "none":
        found["second_backbone"] = (prior.second_backbone, "none" if prior.weights == "none" else prior.second_weights)
    return found


def flatten(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The config's values under their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        nested = isinstance(value, ConfigDict | Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat
