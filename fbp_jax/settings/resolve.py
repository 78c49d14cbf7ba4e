"""From what the user typed to one checked config."""

import difflib
import os
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fbp_jax.core.errors import FbpError
from fbp_jax.settings.config import Layers, flatten, from_layers, reads_photos
from fbp_jax.settings.data_source import Data, data_keys, is_frame
from fbp_jax.settings.keys import KEYS, Key
from fbp_jax.settings.methods import layers_of, with_method
from fbp_jax.settings.presets import PRESETS, preset

_NO_BACKBONES = {"prior.backbone": "none", "prior.second_backbone": "none"}


def resolve(
    config: ConfigDict | str | Path | None = None,
    *,
    data: Data | None = None,
    method: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> ConfigDict:
    """Apply, in this order: the config (a preset's name, a file or an object), the method, the overrides."""
    overrides = dict(overrides or {})
    if data is not None:
        overrides = data_keys(data) | overrides
    if config is None:
        config = "own" if overrides.get("data.path") or overrides.get("data.features") else "demo"
    layers = layers_of(config if isinstance(config, ConfigDict) else _load(config))
    named = overrides.pop("method", layers.values["method"])
    layers = with_method(layers, method or named)

    known = layers.values
    chosen = {name: value for name, value in layers.chosen.items() if name not in KEYS}
    for name, value in ({k: v for k, v in layers.chosen.items() if k in KEYS} | overrides).items():
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            raise FbpError(f"There is no config key {name!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
        chosen[name] = KEYS.get(name, Key(known[name], "", low=-float("inf"))).parse(name, value)
    if "data.test_share" in chosen and (known | chosen)["data.split"] == "auto":
        chosen["data.split"] = "random"
    if chosen.get("data.features"):
        if named_backbones := [name for name in _NO_BACKBONES if overrides.get(name, "none") != "none"]:
            raise FbpError(f"The features take a backbone's place. Leave out {named_backbones[0]} or --features.")
        chosen |= _NO_BACKBONES
    # A run is used from other working directories.
    for name in ("data.path", "data.features", "data.review", "data.read.images"):
        if chosen.get(name):
            chosen[name] = os.path.abspath(os.path.expanduser(chosen[name]))

    if is_frame(data) and not chosen.get("data.read.images"):
        chosen["data.read.images"] = os.getcwd()

    resolved = from_layers(layers._replace(chosen=chosen))
    if resolved.diffusion.sampling_steps > resolved.diffusion.num_steps:
        raise FbpError("diffusion.sampling_steps cannot be more than diffusion.num_steps.")
    if 0 < resolved.diffusion.encoder_image_size < 32:
        raise FbpError("diffusion.encoder_image_size must be 32 or more, or 0 for the images' own size.")
    if resolved.data.features and (resolved.prior.kind != "ridge" or resolved.diffusion.encoder != "none"):
        raise FbpError("Only --method panel, with its ridge prior and no encoder, trains on a file of features.")
    if not resolved.data.features and not reads_photos(resolved):
        raise FbpError("With prior.backbone=none, give the images' features with --features FILE.npz.")
    return resolved


def idle_choices(config: ConfigDict) -> list[str]:
    """A sentence for each key that the user set and that this config makes no use of."""
    layers = layers_of(config)
    uses = {name: KEYS[name].use for name in layers.chosen if name in KEYS}
    return [
        f"{name} has no effect on this {config.method} run: it is used only if {use.when}."
        for name, use in uses.items()
        if use and not use.holds(layers.values)
    ]


def from_stored(stored: Mapping[str, Any]) -> ConfigDict:
    """The config that a run saved. Keys added to the product since then take their defaults."""
    config = from_layers(Layers({}, {}, flatten(stored)))
    config.__dict__["layers"] = None  # A run does not record which values were chosen.
    return config


def _load(source: str | Path) -> ConfigDict:
    if source in PRESETS:
        return preset(str(source))
    if not Path(source).is_file():
        raise FbpError(f"There is no config {str(source)!r}. Give a file, or one of: {', '.join(PRESETS)}.")
    try:
        config = runpy.run_path(str(source))["get_config"]()
    except Exception as error:
        raise FbpError(f"Could not call get_config() of {source}: {type(error).__name__}: {error}") from error
    if not isinstance(config, ConfigDict) or KEYS.keys() - flatten(config).keys():
        raise FbpError(f"get_config() of {source} must return a preset, changed as you like; see configs/.")
    return config
