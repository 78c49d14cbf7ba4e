"""Features from a config's frozen backbones."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from fbp_jax.engine import devices
from fbp_jax.engine.augment import to_unit_range
from fbp_jax.engine.loop import INIT_GENERATOR
from fbp_jax.models.backbones import BACKBONES
from fbp_jax.models.dinov2 import DINOv2
from fbp_jax.models.siglip import SigLIP
from fbp_jax.settings.config import backbones

VERSION = 1  # Part of the cache's key: raise it when the same weights would give other features.
_BANDS = 4


class Source(NamedTuple):
    """A backbone, and where its weights come from."""

    name: str
    weights: str
    miniature: bool

    @property
    def pretrained(self) -> bool:
        return self.weights != "none" and (self.weights != "default" or BACKBONES[self.name].hub_name is not None)

    def build(self) -> nn.Module:
        return BACKBONES[self.name].build(small=self.miniature)

    def extract(self, variables: Any, images: jax.Array) -> jax.Array:
        """uint8 images to float16 features [B, D]: a summary of the whole image first, then finer detail."""
        return devices.in_pieces(functools.partial(_pool, self.build()), variables, to_unit_range(images))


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


def summary_width(config: ConfigDict) -> int:
    """How many of the leading features describe the whole image."""
    backbone, images = sources(config)["backbone"].build(), jnp.zeros((1, 32, 32, 3))
    if isinstance(backbone, DINOv2 | SigLIP):  # Tracing one would add a quarter of a second to every prediction.
        return backbone.width
    return jax.eval_shape(lambda: backbone.init_with_output(jax.random.key(0), images, False))[0].shape[-1]


def _middle(feature_map: jax.Array) -> jax.Array:
    """[B, h, w, F] to [B, h, F]: means over the middle half of the width, where the face is."""
    columns = feature_map.shape[2]
    return feature_map[:, :, columns // 4 : columns - columns // 4].mean(2)


def _bands(feature_map: jax.Array) -> jax.Array:
    """[B, h, w, F] to [B, 4 * F]: the middle, in four bands from brow to chin."""
    (batch, rows), middle = feature_map.shape[:2], _middle(feature_map)
    return jnp.repeat(middle, _BANDS, axis=1).reshape(batch, _BANDS, rows, -1).mean(2).reshape(batch, -1)


def _pool(backbone: nn.Module, variables: Any, images: jax.Array) -> jax.Array:
    if isinstance(backbone, DINOv2):
        layers = tuple(sorted({max(1, backbone.depth * n // 6) for n in (3, 4, 5, 6)}, reverse=True))
        taps: Any = backbone.apply(variables, images, layers, method="describe")
        parts = [part for summary, feature_map in taps for part in (summary, _bands(feature_map))]
    elif isinstance(backbone, SigLIP):
        layers = tuple(sorted({max(1, backbone.depth * n // 6) for n in (4, 5, 6)}, reverse=True))
        taps = backbone.apply(variables, images, layers, method="describe")
        parts = [taps[0], *(_middle(feature_map).mean(1) for feature_map in taps[1])]
    else:
        feature_map: Any = backbone.apply(variables, images, False)
        # Unit length, since an untrained network's activations may be too small or large for float16.
        feature_map /= jnp.sqrt(jnp.mean(feature_map**2, (1, 2, 3), keepdims=True)) + 1e-30
        parts = [feature_map.mean((1, 2)), _bands(feature_map)]
    return jnp.concatenate(parts, axis=1).astype(jnp.float16)
