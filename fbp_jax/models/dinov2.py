"""The DINOv2 vision transformer (Oquab et al., 2023). The defaults are the small size."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from fbp_jax.models.layers import Attention, Conv, Dense, standardise

PATCH = 14


def bicubic_matrix(source: int, target: int) -> np.ndarray:
    """[target, source] weights of PyTorch's bicubic resize: a = -0.75, clamped edges, no antialiasing."""
    a = -0.75
    centres = (np.arange(target)[:, None] + 0.5) * source / target - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    distance = np.abs(centres - taps)
    near = np.polyval([a + 2, -(a + 3), 0, 1], distance)
    far = a * np.polyval([1, -5, 8, -4], distance)
    matrix = np.zeros((target, source), np.float32)
    np.add.at(matrix, (np.arange(target)[:, None], taps.clip(0, source - 1)), np.where(distance <= 1, near, far))
    return matrix


def gelu(x: Array) -> Array:
    """The exact GELU. JAX's own goes through erfc, which is much slower on a CPU than erf."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


def patch_grid(images: Array) -> tuple[int, int]:
    """Rows and columns of patches, once each side is at the nearest multiple of the patch size."""
    _, height, width, _ = images.shape
    return (height + PATCH // 2) // PATCH, (width + PATCH // 2) // PATCH


class Layer(nn.Module):
    heads: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        width = tokens.shape[-1]
        mixed = Attention(self.heads, self.dtype, name="attn")(nn.LayerNorm(1e-6, name="norm1")(tokens))
        tokens += self.param("layer_scale1", nn.initializers.ones, (width,)) * mixed
        hidden = Dense(4 * width, dtype=self.dtype, name="fc1")(nn.LayerNorm(1e-6, name="norm2")(tokens))
        update = Dense(width, dtype=self.dtype, name="fc2")(gelu(hidden))
        return tokens + self.param("layer_scale2", nn.initializers.ones, (width,)) * update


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
        self.layer = [Layer(self.heads, self.dtype) for _ in range(self.depth)]
        self.layernorm = nn.LayerNorm(1e-6)

    def __call__(self, images: Array, train: bool) -> Array:
        (tokens,) = self.layer_tokens(images, (self.depth,))
        return tokens[:, 1:].reshape(len(images), *patch_grid(images), self.width)

    def embed(self, images: Array) -> Array:
        """The first layer's input, [B, 1 + h*w, width]: the class token, then patches row by row."""
        batch, (rows, columns) = len(images), patch_grid(images)
        images = jax.image.resize(images, (batch, rows * PATCH, columns * PATCH, 3), "bilinear")
        positions = jnp.einsum(
            "ri,ijf,cj->rcf",
            bicubic_matrix(self.position_grid, rows),
            self.positions[0, 1:].reshape(self.position_grid, self.position_grid, self.width),
            bicubic_matrix(self.position_grid, columns),
            precision="highest",
        )
        patches = (self.projection(standardise(images)) + positions).reshape(batch, -1, self.width)
        first = jnp.broadcast_to(self.cls_token + self.positions[:, :1], (batch, 1, self.width))
        return jnp.concatenate([first, patches], axis=1)

    def run(self, tokens: Array, start: int, stop: int) -> Array:
        """Take tokens [B, N, width] from after layer `start` to after layer `stop`. No final norm."""
        if not 0 <= start <= stop <= self.depth:
            raise ValueError(f"Cannot run from layer {start} to layer {stop} of {self.depth}.")
        for layer in self.layer[start:stop]:
            tokens = layer(tokens)
        return tokens

    def normalise(self, tokens: Array) -> Array:
        """The final LayerNorm."""
        return self.layernorm(tokens)

    def layer_tokens(self, images: Array, layers: tuple[int, ...]) -> list[Array]:
        """Normalised tokens [B, 1 + h*w, width] after each of these layers, counted from 1."""
        tokens, done, after = self.embed(images), 0, {}
        for stop in sorted(layers):
            tokens, done = self.run(tokens, done, stop), stop
            after[stop] = self.normalise(tokens)
        return [after[layer] for layer in layers]
