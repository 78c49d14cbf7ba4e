"""Features from a config's frozen backbones."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from fbp_jax.engine import devices
from fbp_jax.engine.augment import to_unit_range
from fbp_jax.engine.loop import INIT_GENERATOR
from fbp_jax.models.backbones import BACKBONES
from fbp_jax.models.network import ImageNetwork
from fbp_jax.settings.config import backbones

VERSION = 1  # Part of the cache's key: raise it when the same weights would give other features.


class Source(NamedTuple):
    """A backbone, and where its weights come from."""

    name: str
    weights: str
    miniature: bool

    @property
    def pretrained(self) -> bool:
        return self.weights != "none" and (self.weights != "default" or BACKBONES[self.name].hub_name is not None)

    def build(self) -> ImageNetwork:
        return BACKBONES[self.name].build(small=self.miniature)

    def extract(self, variables: Any, images: jax.Array) -> jax.Array:
        """uint8 images to float16 features [B, D]: a summary of the whole image first, then finer detail."""
        pool = functools.partial(self.build().apply, method="pooled_features")
        return devices.in_pieces(pool, variables, to_unit_range(images)).astype(jnp.float16)


def sources(config: ConfigDict) -> dict[str, Source]:
    return {key: Source(*chosen, config.miniature) for key, chosen in backbones(config).items()}


def starting_weights(config: ConfigDict) -> dict[str, Any]:
    """The variables that each of the `sources` starts from: pretrained ones, unless the config says `none`."""
    from fbp_jax.models.weights import load_weights

    def start(source: Source, seed: int) -> Any:
        if source.pretrained:
            return load_weights(source.name, source.weights)
        shape = (1, config.data.image_size, config.data.image_size, 3)
        initialise = jax.jit(lambda key: source.build().init(key, jnp.zeros(shape), False))
        return jax.device_get(initialise(jax.random.key(seed, impl=INIT_GENERATOR)))

    return {key: start(source, seed) for seed, (key, source) in enumerate(sources(config).items(), config.seed)}


def extract(config: ConfigDict, variables: Mapping[str, Any], images: jax.Array) -> jax.Array:
    """The features of all the `sources`, side by side."""
    return jnp.hstack([source.extract(variables[key], images) for key, source in sources(config).items()])
