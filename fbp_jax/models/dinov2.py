"""The DINOv2 vision transformer (Oquab et al., 2023). The defaults are the small size."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from fbp_jax.models.layers import Conv, standardise
from fbp_jax.models.transformer import Layer, patch_grid, positions_on, whole_patches

PATCH = 14


def gelu(x: Array) -> Array:
    """The exact GELU. JAX's own goes through erfc, which is much slower on a CPU than erf."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


class DINOv2(nn.Module):
    """RGB in [0, 1], [B, H, W, 3] -> [B, H/14, W/14, width]. Tokens are float32 between layers."""

    width: int = 384
    depth: int = 12
    heads: int = 6
    position_grid: int = 37
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        init = nn.initializers.normal(0.02)
        self.projection = Conv(self.width, PATCH, PATCH, padding=0, use_bias=True, dtype=self.dtype)
        self.cls_token = self.param("cls_token", init, (1, 1, self.width))
        self.positions = self.param("position_embeddings", init, (1, 1 + self.position_grid**2, self.width))
        self.layer = [Layer(self.heads, gelu, True, self.dtype) for _ in range(self.depth)]
        self.layernorm = nn.LayerNorm(1e-6)

    def __call__(self, images: Array, train: bool) -> Array:
        return self.describe(images, (self.depth,))[0][1]

    def describe(self, images: Array, layers: tuple[int, ...]) -> list[tuple[Array, Array]]:
        """The normalised class token [B, width] and map after each of these layers, counted from 1."""
        positions = positions_on(patch_grid(images, PATCH), self.positions[0, 1:])
        patches = self.projection(standardise(whole_patches(images, PATCH))) + positions
        first = jnp.broadcast_to(self.cls_token + self.positions[:, :1], (len(images), 1, self.width))
        after = [jnp.concatenate([first, patches.reshape(len(images), -1, self.width)], axis=1)]
        for layer in self.layer:
            after.append(layer(after[-1]))
        taps = [self.layernorm(after[layer]) for layer in layers]
        return [(tokens[:, 0], tokens[:, 1:].reshape(patches.shape)) for tokens in taps]
