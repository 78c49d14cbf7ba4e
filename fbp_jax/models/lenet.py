"""The small grey-scale network of the CD-Loop baseline."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from fbp_jax.models.layers import BatchNorm, Conv, Dense

LUMA = (0.299, 0.587, 0.114)
SIDE = 28


class LeNet(nn.Module):
    """RGB in [0, 1], [B, H, W, 3] -> [B, 1, 1, 90], by way of a 28x28 grey image."""

    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: Array, train: bool) -> Array:
        batch = len(images)
        grey = (images * jnp.array(LUMA)).sum(axis=-1, keepdims=True)
        x = 2 * jax.image.resize(grey, (batch, SIDE, SIDE, 1), "bilinear", antialias=True) - 1
        for index, (features, padding) in enumerate([(6, 1), (16, 0)], start=1):
            x = Conv(features, 3, padding=padding, use_bias=True, dtype=self.dtype, name=f"conv{index}")(x)
            x = nn.relu(BatchNorm(train, dtype=self.dtype, name=f"bn{index}")(x))
            x = nn.avg_pool(x, (2, 2), (2, 2), ((padding, padding),) * 2)
        x = x.reshape(batch, 1, 1, -1)
        x = nn.relu(Dense(200, dtype=self.dtype, name="fc1")(x))
        return nn.relu(Dense(90, dtype=self.dtype, name="fc2")(x))
