"""What the vision transformers share: their layer, and patches and positions for any image size."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from fbp_jax.models.layers import Attention, Dense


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


def patch_grid(images: Array, patch: int) -> tuple[int, int]:
    """Rows and columns of patches, once each side is at the nearest multiple of the patch size."""
    _, height, width, _ = images.shape
    return (height + patch // 2) // patch, (width + patch // 2) // patch


def whole_patches(images: Array, patch: int) -> Array:
    rows, columns = patch_grid(images, patch)
    return jax.image.resize(images, (len(images), rows * patch, columns * patch, 3), "bilinear")


def positions_on(grid: tuple[int, int], learned: Array) -> Array:
    """The position embeddings [side * side, F] of a square, resized to [rows, columns, F]."""
    side = round(len(learned) ** 0.5)
    down, across = (bicubic_matrix(side, length) for length in grid)
    return jnp.einsum("ri,ijf,cj->rcf", down, learned.reshape(side, side, -1), across, precision="highest")


class Layer(nn.Module):
    """Attention and then a two-layer network, each after a LayerNorm and added to the tokens [B, N, F]."""

    heads: int
    activation: Callable[[Array], Array]
    scaled: bool  # whether each branch has a learned gain for each channel
    dtype: DTypeLike

    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        width = tokens.shape[-1]

        def gain(name: str) -> Array | float:
            return self.param(name, nn.initializers.ones, (width,)) if self.scaled else 1.0

        mixed = Attention(self.heads, self.dtype, name="attn")(nn.LayerNorm(1e-6, name="norm1")(tokens))
        tokens += gain("layer_scale1") * mixed
        hidden = Dense(4 * width, dtype=self.dtype, name="fc1")(nn.LayerNorm(1e-6, name="norm2")(tokens))
        update = Dense(width, dtype=self.dtype, name="fc2")(self.activation(hidden))
        return tokens + gain("layer_scale2") * update
