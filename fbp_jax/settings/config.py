"""A config, made of layers: the keys' defaults, a method, a preset, and what the user chose."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from fbp_jax.settings.keys import DEFAULTS


class Layers(NamedTuple):
    """Values by dotted key. Each layer lies on top of the one before."""

    method: Mapping[str, Any]  # with the method's name under "method"
    preset: Mapping[str, Any]
    chosen: Mapping[str, Any]

    @property
    def values(self) -> dict[str, Any]:
        return {**DEFAULTS, **self.method, **self.preset, **self.chosen}


class Config(ConfigDict):
    """A `ConfigDict` that notes its assignments, so that a choice counts even if it equals a default."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.__dict__.update(assigned=set(), layers=None)  # Plain assignment would make these config keys.
        super().__init__(*arguments, **options)

    def __setitem__(self, key: str, value: Any) -> None:
        if key in self:
            self.assigned.add(key)
        super().__setitem__(key, value)


def from_layers(layers: Layers) -> Config:
    """It is locked, so a mistyped key is an error. Types are checked when it is resolved."""
    config = Config(type_safe=False)
    for name, value in layers.values.items():
        *sections, key = name.split(".")
        section = config
        for part in sections:
            if part not in section:
                section[part] = Config(type_safe=False)
            section = section[part]
        section[key] = value
    config.__dict__["layers"] = layers
    return config.lock()


def assigned_keys(config: ConfigDict, prefix: str = "") -> set[str]:
    found = {prefix + key for key in vars(config).get("assigned", ())}
    for key, section in config.items():
        if isinstance(section, ConfigDict):
            found |= assigned_keys(section, f"{prefix}{key}.")
    return found


def flatten(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The config's values under their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        nested = isinstance(value, ConfigDict | Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat


def reads_photos(config: ConfigDict) -> bool:
    """False for a run on a features file, even if it no longer says where that was."""
    return config.prior.backbone != "none"


def backbones(config: ConfigDict) -> dict[str, tuple[str, str]]:
    """The name and weights of the prior's one or two backbones, under their keys in a run's checkpoint."""
    prior = config.prior
    found = {"backbone": (prior.backbone, prior.weights)}
    if prior.second_backbone != "none":
        found["second_backbone"] = (prior.second_backbone, "none" if prior.weights == "none" else prior.second_weights)
    return found
