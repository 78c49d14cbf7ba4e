"""Networks that predict the noise in a label vector.

Both have `encode(images, train)`, called once an image, and `__call__(encoding, noisy, condition, t, train)`,
called once a timestep. Their inputs are [B, ...] in training and [B, S, ...] when S samples are drawn.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from fbp_jax.maths.diffusion import Schedule
from fbp_jax.models.layers import BatchNorm, Dense
from fbp_jax.models.network import ImageNetwork


class TimedDense(nn.Module):
    """A dense layer gated by a learned row for each timestep, then BatchNorm and softplus."""

    width: int
    num_steps: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array, t: jax.Array, train: bool) -> jax.Array:
        # CARD's table has one row more than is ever used.
        table = self.param("table", nn.initializers.uniform(1.0), (self.num_steps + 1, self.width))
        x = Dense(self.width, dtype=self.dtype, name="dense")(x) * table[t]
        return nn.softplus(BatchNorm(train, name="norm")(x))


class ImageEncoding(nn.Module):
    """A factor for each unit of the denoiser's first layer. With `identity_init`, every factor starts at 1.

    Without it their signs are random, which hides the noisy label. The backbone then learns to give nearly all
    images the same output, which works in a training batch and fails with BatchNorm's stored statistics.
    """

    backbone: ImageNetwork
    width: int
    side: int
    identity_init: bool
    dtype: DTypeLike

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        if self.side:
            images = jax.image.resize(images, (len(images), self.side, self.side, 3), "bilinear")
        features = self.backbone(images, train).mean((1, 2))
        scale, bias = (0.0, 1.0) if self.identity_init else (1.0, 0.0)
        norm = BatchNorm(train, initial_scale=scale, initial_bias=bias, name="norm")
        return norm(Dense(self.width, dtype=self.dtype, name="dense")(features))


class FeatureEncoding(nn.Module):
    """In place of an image network, the first `used` of the prior's frozen features: those of the whole image."""

    used: int
    width: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, features: jax.Array, train: bool) -> jax.Array:
        # Centred first, or each change of the weights would move the outputs' mean faster than BatchNorm follows.
        features = BatchNorm(train, name="centre")(features[:, : self.used])
        return BatchNorm(train, name="norm")(Dense(self.width, dtype=self.dtype, name="dense")(features))


class Denoiser(nn.Module):
    """The paper's denoiser, with its own image encoder."""

    encoder: ImageEncoding | FeatureEncoding | None
    size: int
    width: int
    num_steps: int
    dtype: DTypeLike = jnp.float32

    def encode(self, images: jax.Array, train: bool) -> jax.Array:
        assert self.encoder is not None
        return self.encoder(images, train)

    @nn.compact
    def __call__(
        self, encoding: jax.Array | None, noisy: jax.Array, condition: jax.Array, t: jax.Array, train: bool
    ) -> jax.Array:
        # The first and last layers touch the label, so an accelerator must not round their products' inputs.
        x = jnp.concatenate([noisy, condition], axis=-1)
        with jax.default_matmul_precision("highest"):
            x = TimedDense(self.width, self.num_steps, jnp.float32, name="timed1")(x, t, train)
        if encoding is not None:
            x *= encoding
        for name in ("timed2", "timed3"):
            x = TimedDense(self.width, self.num_steps, self.dtype, name=name)(x, t, train)
        with jax.default_matmul_precision("highest"):
            return Dense(self.size, name="out")(x)


class VelocityDenoiser(nn.Module):
    """A small denoiser that sees only its prior. It starts as the ideal one for a unit Gaussian."""

    size: int
    width: int
    schedule: Schedule

    @nn.compact
    def __call__(self, encoding: None, noisy: jax.Array, condition: jax.Array, t: jax.Array, train: bool) -> jax.Array:
        a, s = self.schedule.levels(t[..., None])
        time = jnp.broadcast_to(jnp.concatenate([a, s, 2 * a * s, jnp.log(s) / 2], -1), (*noisy.shape[:-1], 4))
        x = jnp.concatenate([noisy, condition, time], axis=-1)
        with jax.default_matmul_precision("highest"):
            for layer in range(3):
                x = nn.silu(nn.Dense(self.width, name=f"hidden{layer}")(x))
            velocity = nn.Dense(self.size, kernel_init=nn.initializers.zeros, name="out")(x)
        return a * velocity + s * noisy
