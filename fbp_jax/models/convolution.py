"""Channels-last convolutions, each in the form that is quickest on the platform."""

import itertools

import jax
import jax.numpy as jnp
from jax import Array, lax


def hand_written_depthwise() -> bool:
    """Whether depthwise convolutions are sums of shifted slices. XLA's own are very slow on a CPU."""
    return jax.default_backend() == "cpu"


def convolve(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """Convolve x [B, H, W, C] with kernel [k, k, C, F], or depthwise with [k, k, 1, C]."""
    size, _, inputs, _ = kernel.shape
    groups = x.shape[-1] // inputs
    if groups > 1 and hand_written_depthwise():
        return _depthwise(x, kernel, stride, padding)
    if size == 1:
        return x[:, ::stride, ::stride] @ kernel[0, 0]
    return lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        [(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
    )


def _depthwise(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    size = kernel.shape[0]
    x = jnp.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    rows, columns = x.shape[1] - size + 1, x.shape[2] - size + 1
    return sum(
        (
            x[:, i : i + rows : stride, j : j + columns : stride] * kernel[i, j, 0]
            for i, j in itertools.product(range(size), repeat=2)
        ),
        jnp.zeros((), x.dtype),
    )
