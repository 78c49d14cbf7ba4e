"""The Swin transformer (Liu et al., 2021), without stochastic depth. The defaults are Swin-T."""

from functools import partial

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array
from jax.typing import DTypeLike

from fbp_jax.models.layers import Attention, Conv, Dense, TransformerLayer, exact_gelu, standardise

_PATCH = 4
_MASKED = -100.0  # added to the score of a pair of tokens that must not attend to each other


def _pad_to_multiples(x: Array, rows: int, columns: int) -> Array:
    return jnp.pad(x, [(0, 0), (0, -x.shape[1] % rows), (0, -x.shape[2] % columns), (0, 0)])


class WindowAttention(nn.Module):
    """Attention within each window of a map [B, H, W, F]. Shifted windows straddle the unshifted ones."""

    heads: int
    window: int
    shifted: bool
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Array) -> Array:
        _, height, width, _ = x.shape
        rows, columns = min(self.window, height), min(self.window, width)
        shift = np.array([self.window // 2 if self.shifted and side > self.window else 0 for side in (height, width)])
        x = jnp.roll(_pad_to_multiples(x, rows, columns), -shift, (1, 2))
        into_windows = partial(rearrange, pattern="b (h i) (w j) f -> (b h w) (i j) f", i=rows, j=columns)

        # Each head has a learned score for each offset between two tokens of a window.
        span = 2 * self.window - 1
        table = self.param("relative_position_bias_table", nn.initializers.normal(0.02), (span**2, self.heads))
        down, across = (place.reshape(-1, 1) - place.ravel() + span // 2 for place in np.indices((rows, columns)))
        bias = rearrange(table[down * span + across], "n m heads -> 1 heads n m")
        if shift.any():
            # The roll brings the first rows and columns round beside the last, which are not their neighbours.
            wrapped = np.indices(x.shape[1:3]).transpose(1, 2, 0) >= np.array(x.shape[1:3]) - shift
            wrapped = into_windows(wrapped[None])
            bias = bias + _MASKED * (wrapped[:, None, :, None] != wrapped[:, None, None]).any(-1).astype(np.float32)

        mixed = Attention(self.heads, dtype=self.dtype, name="windows")(into_windows(x), bias)
        mixed = rearrange(mixed, "(b h w) (i j) f -> b (h i) (w j) f", b=len(x), h=x.shape[1] // rows, i=rows)
        return jnp.roll(mixed, shift, (1, 2))[:, :height, :width]


class PatchMerging(nn.Module):
    """[B, H, W, F] -> [B, H/2, W/2, 2 * F]."""

    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Array) -> Array:
        merged = rearrange(_pad_to_multiples(x, 2, 2), "b (h i) (w j) f -> b h w (j i f)", i=2, j=2)
        reduce = Dense(2 * x.shape[-1], use_bias=False, dtype=self.dtype, name="reduction")
        return reduce(nn.LayerNorm(1e-5, name="norm")(merged)).astype(jnp.float32)


class Swin(nn.Module):
    """RGB in [0, 1], [B, H, W, 3] -> [B, H/32, W/32, 768]. Tokens are float32 between layers."""

    first_width: int = 96
    depths: tuple[int, ...] = (2, 2, 6, 2)
    heads: tuple[int, ...] = (3, 6, 12, 24)
    window: int = 7
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: Array, train: bool) -> Array:
        project = Conv(self.first_width, _PATCH, _PATCH, padding=0, use_bias=True, dtype=self.dtype, name="projection")
        x = nn.LayerNorm(1e-5, name="norm")(project(_pad_to_multiples(standardise(images), _PATCH, _PATCH)))
        for i, (depth, heads) in enumerate(zip(self.depths, self.heads, strict=True)):
            if i > 0:
                x = PatchMerging(self.dtype, name=f"layers_{i - 1}_downsample")(x)
            for j in range(depth):
                attention, name = partial(WindowAttention, heads, self.window, j % 2 == 1), f"layers_{i}_blocks_{j}"
                x = TransformerLayer(attention, 4 * x.shape[-1], exact_gelu, dtype=self.dtype, name=name)(x)
        return nn.LayerNorm(1e-5, name="layernorm")(x)
