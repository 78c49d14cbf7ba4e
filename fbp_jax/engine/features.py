"""Features from a config's frozen backbones."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from fbp_jax.core.errors import FbpError
from fbp_jax.engine import devices
from fbp_jax.engine.augment import to_unit_range
from fbp_jax.engine.loop import INIT_GENERATOR
from fbp_jax.models.backbones import BACKBONES, Backbone, find_backbone
from fbp_jax.models.network import ImageNetwork
from fbp_jax.settings.config import backbones, reads_photos
from fbp_jax.settings.keys import FROZEN_PRIORS

VERSION = 1  # Part of the cache's key: raise it when the same weights would give other features.


class Source(NamedTuple):
    """A backbone, and where its weights come from."""

    name: str
    weights: str
    backbone: Backbone
    miniature: bool

    @property
    def pretrained(self) -> bool:
        return self.weights != "none" and (self.weights != "default" or self.backbone.hub_name is not None)

    @property
    def run(self) -> Path | None:
        """The folder that the weights name, if it is a run's."""
        folder = Path(self.weights).expanduser()
        return folder if self.weights not in ("default", "none") and (folder / "run.json").is_file() else None

    def build(self, dtype: DTypeLike = jnp.float32) -> ImageNetwork:
        return self.backbone.build(small=self.miniature, dtype=dtype)

    def extract(self, variables: Any, images: jax.Array) -> jax.Array:
        """uint8 images to float16 features [B, D]: a summary of the whole image first, then finer detail.

        Products are in bfloat16 if the weights are and the device has it. Float32 weights are never rounded.
        """
        halved = any(leaf.dtype == jnp.bfloat16 for leaf in jax.tree.leaves(variables))
        network = self.build(jnp.bfloat16 if halved and devices.has_bfloat16() else jnp.float32)
        pool = functools.partial(network.apply, method="pooled_features")
        return devices.in_pieces(pool, variables, to_unit_range(images)).astype(jnp.float16)


def sources(config: ConfigDict) -> dict[str, Source]:
    if not reads_photos(config):
        return {}
    recorded = _recorded_architectures(config)
    return {
        key: Source(name, weights, find_backbone(name, recorded.get(name), f"prior.{key}"), config.miniature)
        for key, (name, weights) in backbones(config).items()
    }


def record_architectures(config: ConfigDict) -> None:
    """Set `prior.architecture` for the backbones that have hub names, so that the run opens without the hub."""
    each = sources(config).values()
    found = {source.name: source.backbone.config for source in each if source.name not in BACKBONES}
    config.prior.architecture = json.dumps(found) if found else ""


def _recorded_architectures(config: ConfigDict) -> dict[str, dict[str, Any]]:
    try:
        return {name: dict(values) for name, values in json.loads(config.prior.architecture or "{}").items()}
    except (ValueError, TypeError, AttributeError):
        raise FbpError("prior.architecture is not what training wrote. Leave it empty.") from None


def starting_weights(config: ConfigDict) -> dict[str, Any]:
    """The variables that each of the `sources` starts from: pretrained ones, unless the config says `none`.

    A frozen backbone's kernels are in bfloat16 on every kind of machine, so that a run is half the size and holds
    the same weights wherever it was made. Miniatures would gain nothing, and `precision=float32` opts out.
    """
    from fbp_jax.engine import checkpoints
    from fbp_jax.models.weights import load_weights

    def start(source: Source, seed: int) -> Any:
        if source.pretrained and not source.run:
            return load_weights(source.name, source.weights)
        shape, key = (1, config.data.image_size, config.data.image_size, 3), jax.random.key(seed, impl=INIT_GENERATOR)
        initialise = jax.jit(lambda key: source.build().init(key, jnp.zeros(shape), False))
        if not source.run:
            return jax.device_get(initialise(key))
        taught = checkpoints.restore(source.run / "checkpoint").get("backbone")
        if jax.tree.map(jnp.shape, taught) != jax.tree.map(jnp.shape, initialise.eval_shape(key)):
            raise FbpError(f"The backbone in {source.run} is not a {source.name}. Set prior.backbone to that run's.")
        return taught

    def halve(path: tuple, leaf: Any) -> Any:
        return leaf.astype(jnp.bfloat16) if path[-1].key == "kernel" else leaf

    weights = {key: start(source, seed) for seed, (key, source) in enumerate(sources(config).items(), config.seed)}
    learns = config.prior.kind not in FROZEN_PRIORS or config.prior.teacher
    if learns or config.miniature or config.precision == "float32":
        return weights
    return jax.tree.map_with_path(halve, weights)


def place_weights(variables: Any) -> Any:
    """Put frozen backbones' weights on the devices. One without bfloat16 gets float32, or every call would convert."""
    if not devices.has_bfloat16():
        variables = jax.tree.map(lambda leaf: leaf.astype(jnp.float32, copy=False), variables)
    return devices.place(variables)


def extract(config: ConfigDict, variables: Mapping[str, Any], images: jax.Array) -> jax.Array:
    """The features of all the `sources`, side by side."""
    return jnp.hstack([source.extract(variables[key], images) for key, source in sources(config).items()])
