"""MobileViT (Mehta and Rastegari, 2022). The defaults are the XS size."""

from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jax import Array
from jax.typing import DTypeLike

from fbp_jax.models.layers import Attention, BatchNorm, Conv, TransformerLayer


class BlockGroup(NamedTuple):
    """Inverted residuals, the first with the stride; then a transformer block if `depth` is not 0."""

    features: int
    stride: int
    residuals: int = 1
    token_width: int = 0
    depth: int = 0


def resize(x: Array, height: int, width: int) -> Array:
    """Bilinear resize of [B, H, W, C] as PyTorch does it: no antialiasing."""
    return jax.image.resize(x, (x.shape[0], height, width, x.shape[3]), "bilinear", antialias=False)


def unfold(x: Array) -> Array:
    """[B, H, W, d] -> [4B, HW/4, d]: one sequence for each position within a 2x2 patch."""
    return rearrange(x, "b (h i) (w j) d -> (b i j) (h w) d", i=2, j=2)


def fold(tokens: Array, height: int) -> Array:
    """The inverse of `unfold`, for a map of this height."""
    return rearrange(tokens, "(b i j) (h w) d -> b (h i) (w j) d", i=2, j=2, h=height // 2)


class ConvBN(nn.Module):
    features: int
    size: int
    stride: int = 1
    depthwise: bool = False
    activate: bool = True
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        x = Conv(self.features, self.size, self.stride, depthwise=self.depthwise, dtype=self.dtype, name="conv")(x)
        return BatchNorm(train, nn.silu if self.activate else jax.nn.identity, self.dtype, name="bn")(x)


class InvertedResidual(nn.Module):
    features: int
    stride: int
    expansion: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        conv = partial(ConvBN, dtype=self.dtype)
        wide = self.expansion * x.shape[-1]
        y = conv(wide, 1, name="conv1_1x1")(x, train)
        y = conv(wide, 3, self.stride, depthwise=True, name="conv2_kxk")(y, train)
        y = conv(self.features, 1, activate=False, name="conv3_1x1")(y, train)
        return x + y if self.stride == 1 and x.shape == y.shape else y


class TransformerBlock(nn.Module):
    """Local features by convolution, global ones by attention, and their fusion with the input."""

    token_width: int
    depth: int
    heads: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        conv = partial(ConvBN, x.shape[-1], dtype=self.dtype)
        _, height, width, _ = x.shape
        even_height, even_width = height + height % 2, width + width % 2
        y = conv(3, name="conv_kxk")(x, train)
        y = Conv(self.token_width, 1, dtype=self.dtype, name="conv_1x1")(y)
        tokens = unfold(resize(y, even_height, even_width))
        layer = partial(TransformerLayer, partial(Attention, self.heads), 2 * self.token_width, nn.silu)
        for index in range(self.depth):
            tokens = layer(dtype=self.dtype, name=f"transformer_{index}")(tokens)
        y = resize(fold(nn.LayerNorm(1e-5, name="norm")(tokens), even_height), height, width)
        y = conv(1, name="conv_proj")(y, train)
        return conv(3, name="conv_fusion")(jnp.concatenate([x, y], axis=-1), train)


class MobileViT(nn.Module):
    """RGB in [0, 1], [B, H, W, 3] -> [B, H/32, W/32, 384]. The pixels are not standardised."""

    stem: int = 16
    groups: tuple[BlockGroup, ...] = (
        BlockGroup(32, stride=1),
        BlockGroup(48, stride=2, residuals=3),
        BlockGroup(64, stride=2, token_width=96, depth=2),
        BlockGroup(80, stride=2, token_width=120, depth=4),
        BlockGroup(96, stride=2, token_width=144, depth=3),
    )
    features: int = 384
    expansion: int = 4
    heads: int = 4
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: Array, train: bool) -> Array:
        x = ConvBN(self.stem, 3, stride=2, dtype=self.dtype, name="stem")(images, train)
        for i, group in enumerate(self.groups):
            for j in range(group.residuals):
                stride = 1 if j else group.stride
                x = InvertedResidual(group.features, stride, self.expansion, self.dtype, name=f"stages_{i}_{j}")(
                    x, train
                )
            if group.depth:
                name = f"stages_{i}_{group.residuals}"
                x = TransformerBlock(group.token_width, group.depth, self.heads, self.dtype, name=name)(x, train)
        return ConvBN(self.features, 1, dtype=self.dtype, name="final_conv")(x, train)
