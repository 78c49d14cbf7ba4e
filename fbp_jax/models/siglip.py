"""The image tower of SigLIP (Zhai et al., 2023) and SigLIP 2 (Tschannen et al., 2025), at the base size."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from fbp_jax.models import ops
from fbp_jax.models.layers import Conv, Dense
from fbp_jax.models.transformer import Layer, patch_grid, positions_on, whole_patches

PATCH = 16


class AttentionPool(nn.Module):
    """Tokens [B, N, F] to [B, F]: what one learned query finds in them."""

    heads: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        width, qkv = tokens.shape[-1], Dense(3 * tokens.shape[-1], dtype=self.dtype, name="qkv")
        query = qkv(self.param("probe", nn.initializers.normal(0.02), (1, 1, width)))[..., :width]
        _, key, value = jnp.split(qkv(tokens), 3, axis=-1)
        found = ops.attend(query.repeat(len(tokens), 0), key, value, self.heads, self.dtype)[:, 0]
        found = Dense(width, dtype=self.dtype, name="proj")(found).astype(jnp.float32)
        hidden = Dense(4 * width, dtype=self.dtype, name="fc1")(nn.LayerNorm(1e-6, name="layernorm")(found))
        return found + Dense(width, dtype=self.dtype, name="fc2")(nn.gelu(hidden))


class SigLIP(nn.Module):
    """RGB in [0, 1], [B, H, W, 3] -> [B, H/16, W/16, width]. Tokens are float32 between layers."""

    width: int = 768
    depth: int = 12
    heads: int = 12
    position_grid: int = 14
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        self.projection = Conv(self.width, PATCH, PATCH, padding=0, use_bias=True, dtype=self.dtype)
        self.positions = self.param("positions", nn.initializers.normal(0.02), (self.position_grid**2, self.width))
        self.layer = [Layer(self.heads, nn.gelu, False, self.dtype) for _ in range(self.depth)]
        self.post_layernorm = nn.LayerNorm(1e-6)
        self.head = AttentionPool(self.heads, self.dtype)

    def __call__(self, images: Array, train: bool) -> Array:
        return self.describe(images, (self.depth,))[1][0]

    def describe(self, images: Array, layers: tuple[int, ...]) -> tuple[Array, list[Array]]:
        """The embedding [B, width] that was matched with captions, and normalised maps after these layers."""
        grid = patch_grid(images, PATCH)
        patches = self.projection(2 * whole_patches(images, PATCH) - 1) + positions_on(grid, self.positions)
        after = [patches.reshape(len(images), -1, self.width)]
        for layer in self.layer:
            after.append(layer(after[-1]))
        maps = [self.post_layernorm(after[layer]).reshape(patches.shape) for layer in layers]
        return self.head(self.post_layernorm(after[-1])), maps
