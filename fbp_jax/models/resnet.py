"""ResNet with basic blocks (He et al., 2016). The defaults are ResNet18."""

from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from fbp_jax.models.layers import BatchNorm, Conv, fan_out_normal, standardise
from fbp_jax.models.ops import max_pool


class BasicBlock(nn.Module):
    features: int
    stride: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        conv = partial(Conv, self.features, kernel_init=fan_out_normal, dtype=self.dtype)
        norm = partial(BatchNorm, train, dtype=self.dtype)
        y = nn.relu(norm(name="bn1")(conv(3, self.stride, name="conv1")(x)))
        y = norm(name="bn2")(conv(3, name="conv2")(y))
        if self.stride > 1:
            x = norm(name="downsample_1")(conv(1, self.stride, name="downsample_0")(x))
        return nn.relu(x + y)


class ResNet(nn.Module):
    """RGB in [0, 1], [B, H, W, 3] -> [B, H/32, W/32, 512]."""

    widths: tuple[int, ...] = (64, 128, 256, 512)
    blocks: int = 2
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: Array, train: bool) -> Array:
        stem = Conv(self.widths[0], 7, 2, kernel_init=fan_out_normal, dtype=self.dtype, name="conv1")
        x = nn.relu(BatchNorm(train, dtype=self.dtype, name="bn1")(stem(standardise(images))))
        x = max_pool(x, size=3, stride=2, padding=1)
        for i, width in enumerate(self.widths):
            for j in range(self.blocks):
                stride = 2 if i > 0 and j == 0 else 1
                x = BasicBlock(width, stride, self.dtype, name=f"layer{i + 1}_{j}")(x, train)
        return x
