"""From what the user typed to one checked config."""

import copy
import difflib
import math
import os
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fbp_jax.errors import FbpError
from fbp_jax.settings.base import base_config, flatten
from fbp_jax.settings.methods import use_method
from fbp_jax.settings.presets import PRESETS, preset

_OPTIMIZERS = ("adam", "amsgrad", "nadam")
_CHOICES = {
    "precision": ("auto", "float32", "bfloat16"),
    "data.split": ("random", "official_60_40", "cross_validation", "auto"),
    "prior.optimizer": _OPTIMIZERS,
    "prior.schedule": ("constant", "cosine"),
    "correction.estimate": ("in_sample", "out_of_fold", "votes", "identity"),
    "correction.at_inference": ("always", "if_better", "never"),
    "diffusion.optimizer": _OPTIMIZERS,
    "diffusion.sampler": ("ddim", "ancestral"),
}
# Inclusive limits. Any other number may be anything from 0 up.
_LIMITS = {
    "seed": (0, 2**31 - 1),
    "batch_size": (2, math.inf),
    "data.fold": (0, 5),
    "data.test_share": (0, 0.9),
    "data.val_share": (0, 0.5),
    "data.image_size": (32, 1024),
    "augment.jitter": (0, 1),
    "prior.epochs": (1, math.inf),
    "prior.components": (0, 128),
    "correction.folds": (2, 20),
    "diffusion.width": (1, math.inf),
    "diffusion.num_steps": (2, math.inf),
    "diffusion.beta_start": (1e-9, 0.999),
    "diffusion.beta_end": (1e-9, 0.999),
    "diffusion.epochs": (1, math.inf),
    "diffusion.warmup_share": (0, 0.9),
    "diffusion.clip_norm": (1e-9, math.inf),
    "diffusion.ema": (0, 0.999999),
    "diffusion.sampling_steps": (1, math.inf),
    "diffusion.samples": (1, math.inf),
    "diffusion.temperature": (1e-6, math.inf),
}
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number"}


def resolve(
    config: ConfigDict | str | Path | None = None,
    *,
    data: str | Path | None = None,
    method: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> ConfigDict:
    """Apply, in this order: the config (a preset's name, a file or an object), the method, the overrides."""
    overrides = dict(overrides or {})
    if data is not None:
        overrides["data.path"] = os.fspath(data)
    if config is None:
        config = "own" if overrides.get("data.path") else "demo"
    resolved = copy.deepcopy(config) if isinstance(config, ConfigDict) else _load(config)
    use_method(resolved, resolved.method, parts=())  # A config that names a method keeps the parts it chose.
    named = overrides.pop("method", resolved.method)
    use_method(resolved, method or named)
    for key, value in overrides.items():
        _override(resolved, key, value)
    _check(resolved)
    # A run is evaluated and resumed from other working directories.
    for section, key in ((resolved.data, "path"), (resolved.data.read, "images")):
        if section[key]:
            section[key] = os.path.abspath(os.path.expanduser(section[key]))
    return resolved


def from_stored(stored: Mapping[str, Any]) -> ConfigDict:
    """The config that a run saved. Keys added to the product since then take their defaults."""
    config = base_config()
    with config.unlocked():
        config.update(stored)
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
    if not isinstance(config, ConfigDict) or flatten(base_config()).keys() - flatten(config).keys():
        raise FbpError(f"get_config() of {source} must return a preset, changed as you like; see configs/.")
    return config


def _override(config: ConfigDict, key: str, value: Any) -> None:
    known = flatten(config)
    if key not in known:
        close = difflib.get_close_matches(key, known, n=1)
        raise FbpError(f"There is no config key {key!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
    kind = type(known[key])
    try:
        typed = _TRUTH[str(value).lower()] if kind is bool else kind(str(value))
    except (KeyError, ValueError):
        raise FbpError(f"{key} must be {_KINDS.get(kind, kind.__name__)}, not {value!r}.") from None
    config.update_from_flattened_dict({key: typed})


def _check(config: ConfigDict) -> None:
    flat = flatten(config)
    for key in flatten(base_config()):
        value = flat[key]
        if key in _CHOICES and value not in _CHOICES[key]:
            raise FbpError(f"{key} must be one of {', '.join(_CHOICES[key])}, not {value!r}.")
        low, high = _LIMITS.get(key, (0, math.inf))
        if isinstance(value, int | float) and not (low <= value <= high and math.isfinite(value)):
            allowed = f"{low} or more" if high == math.inf else f"from {low} to {high}"
            raise FbpError(f"{key} must be {allowed}, not {value}.")
    if config.diffusion.sampling_steps > config.diffusion.num_steps:
        raise FbpError("diffusion.sampling_steps cannot be more than diffusion.num_steps.")
    if 0 < config.diffusion.encoder_image_size < 32:
        raise FbpError("diffusion.encoder_image_size must be 32 or more, or 0 for the images' own size.")
