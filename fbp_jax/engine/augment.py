"""The paper's augmentation, on the device. Images are [B, H, W, 3]; each gets its own draw."""

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

ENLARGED_VIEWS = 4
_LUMA = (0.299, 0.587, 0.114)


def to_unit_range(images: jax.Array) -> jax.Array:
    return images.astype(jnp.float32) / 255


def enlarge(images: jax.Array, view: jax.Array) -> jax.Array:
    """SCUT-FBP's four views: 0 as it is, 1 turned by 180 degrees, 2 and 3 the mirror images of those."""
    view = view[:, None, None, None]
    images = jnp.where(view % 2 == 1, images[:, ::-1, ::-1], images)
    return jnp.where(view >= 2, images[:, :, ::-1], images)


def rotate(images: jax.Array, radians: jax.Array) -> jax.Array:
    """Turn uint8 images anticlockwise about their centres: bilinear, black corners, to float in [0, 1]."""
    batch, height, width, _ = images.shape
    cos, sin = jnp.cos(radians)[:, None, None], jnp.sin(radians)[:, None, None]
    down, across = jnp.arange(height)[:, None] - (height - 1) / 2, jnp.arange(width) - (width - 1) / 2
    y = cos * down + sin * across + (height - 1) / 2
    x = cos * across - sin * down + (width - 1) / 2
    # One 32-bit word a pixel makes a third as many gathers as three bytes do.
    shifts = jnp.array([0, 8, 16], jnp.uint32)
    words = (images.astype(jnp.uint32) << shifts).sum(-1).reshape(batch, -1)
    out = jnp.zeros(images.shape, jnp.float32)
    for row in (jnp.floor(y), jnp.floor(y) + 1):
        for column in (jnp.floor(x), jnp.floor(x) + 1):
            inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            weight = inside * (1 - jnp.abs(y - row)) * (1 - jnp.abs(x - column))
            index = (row * width + column).astype(jnp.int32).reshape(batch, -1)
            word = jnp.take_along_axis(words, index, axis=1, mode="clip").reshape(batch, height, width, 1)
            out += weight[..., None] * ((word >> shifts) & 255)
    return out / 255


def jitter(images: jax.Array, factors: jax.Array) -> jax.Array:
    """Scale brightness, contrast and saturation, in that order, by `factors` [3, B]."""
    brightness, contrast, saturation = factors[:, :, None, None, None]

    def grey(x: jax.Array) -> jax.Array:
        return (x * jnp.array(_LUMA)).sum(-1, keepdims=True)

    def stretch(x: jax.Array, centre: jax.Array | float, factor: jax.Array) -> jax.Array:
        return jnp.clip(centre + factor * (x - centre), 0, 1)

    images = stretch(images, 0.0, brightness)
    images = stretch(images, grey(images).mean((1, 2), keepdims=True), contrast)
    return stretch(images, grey(images), saturation)


def augment(images: jax.Array, key: jax.Array, settings: ConfigDict) -> jax.Array:
    """uint8 images to randomly flipped, rotated and colour-jittered ones in [0, 1]."""
    draws = jax.random.uniform(key, (5, len(images)), minval=-1, maxval=1)
    if settings.flip:
        images = jnp.where(draws[0, :, None, None, None] < 0, images[:, :, ::-1], images)
    images = rotate(images, jnp.deg2rad(settings.degrees) * draws[1]) if settings.degrees else to_unit_range(images)
    return jitter(images, 1 + settings.jitter * draws[2:]) if settings.jitter else images
