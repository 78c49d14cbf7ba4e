"""What the rest of the project asks of an image network."""

from typing import Any, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

_BANDS = 4


class ImageNetwork(Protocol):
    """A Flax module that reads RGB images in [0, 1], [B, H, W, 3]."""

    @property
    def width(self) -> int:
        """The feature map's channels. It needs no variables."""

    def __call__(self, images: Array, train: bool) -> Array:
        """The float32 feature map [B, h, w, width]."""

    def pooled_features(self, images: Array) -> Array:
        """[B, D] for a frozen prior. The first `width` describe the whole image, and the rest finer detail."""

    def init(self, rngs: Any, *arguments: Any, **options: Any) -> Any: ...

    def apply(self, variables: Any, *arguments: Any, **options: Any) -> Any: ...


class MapPooling(nn.Module):
    """Makes an `ImageNetwork` of a module that gives only a feature map. The variables keep their names."""

    wrapped: nn.Module

    def setup(self) -> None:
        nn.share_scope(self, self.wrapped)

    @property
    def width(self) -> int:
        images = jnp.zeros((1, 32, 32, 3))
        return jax.eval_shape(lambda: self.init_with_output(jax.random.key(0), images, False))[0].shape[-1]

    def __call__(self, images: Array, train: bool) -> Array:
        return self.wrapped(images, train).astype(jnp.float32)

    def pooled_features(self, images: Array) -> Array:
        return pool(self(images, False))


def pool(feature_map: Array) -> Array:
    """[B, h, w, F] to [B, 5 * F]: the mean, then the `bands`."""
    # Scaled, since an untrained network's activations may be too small or too large to store in float16.
    feature_map /= jnp.sqrt(jnp.mean(feature_map**2, (1, 2, 3), keepdims=True)) + 1e-30
    return jnp.hstack([feature_map.mean((1, 2)), bands(feature_map)])


def middle(feature_map: Array) -> Array:
    """[B, h, w, F] to [B, h, F]: each row's mean over the middle half of the columns, where the face is."""
    columns = feature_map.shape[2]
    return feature_map[:, :, columns // 4 : columns - columns // 4].mean(2)


def bands(feature_map: Array) -> Array:
    """[B, h, w, F] to [B, 4 * F]: the `middle`, in four bands from brow to chin."""
    batch, rows = feature_map.shape[:2]
    # Repeating each row four times lets any number of rows divide evenly among the bands.
    repeated = jnp.repeat(middle(feature_map), _BANDS, axis=1)
    return repeated.reshape(batch, _BANDS, rows, -1).mean(2).reshape(batch, -1)
