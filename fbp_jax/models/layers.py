"""Layers shared by the networks, with PyTorch's conventions.

Parameters are float32. `dtype` is the type that a layer computes in and returns; statistics and
softmax are always taken in float32.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.nn.initializers import Initializer
from jax.typing import DTypeLike

from fbp_jax.models.convolution import convolve

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

torch_uniform = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
fan_out_normal = nn.initializers.variance_scaling(2, "fan_out", "normal")


def standardise(images: Array) -> Array:
    """RGB in [0, 1], as networks trained on ImageNet expect it."""
    return (images - jnp.array(IMAGENET_MEAN)) / jnp.array(IMAGENET_STD)


def _torch_bias(fan_in: int) -> Initializer:
    def init(key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.uniform(key, shape, minval=-(fan_in**-0.5), maxval=fan_in**-0.5)

    return init


class Dense(nn.Module):
    """[..., C] -> [..., features]."""

    features: int
    use_bias: bool = True
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", torch_uniform, (x.shape[-1], self.features))
        y = x.astype(self.dtype) @ kernel.astype(self.dtype)
        if self.use_bias:
            y += self.param("bias", _torch_bias(x.shape[-1]), (self.features,)).astype(self.dtype)
        return y


class Conv(nn.Module):
    """[B, H, W, C] -> [B, h, w, features]. Pads by size // 2 on every side unless told otherwise."""

    features: int
    size: int
    stride: int = 1
    padding: int | None = None
    depthwise: bool = False
    use_bias: bool = False
    kernel_init: Initializer = torch_uniform
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Array) -> Array:
        inputs = 1 if self.depthwise else x.shape[-1]
        kernel = self.param("kernel", self.kernel_init, (self.size, self.size, inputs, self.features))
        padding = self.size // 2 if self.padding is None else self.padding
        y = convolve(x.astype(self.dtype), kernel.astype(self.dtype), self.stride, padding)
        if self.use_bias:
            y += self.param("bias", _torch_bias(self.size**2 * inputs), (self.features,)).astype(self.dtype)
        return y


def torch_dense(
    features: int, *, dtype: DTypeLike = jnp.float32, use_bias: bool = True, name: str | None = None
) -> nn.Module:
    """A dense layer whose kernel and bias start uniform on +-1/sqrt(fan_in)."""
    return Dense(features, use_bias, dtype, name=name)


def batch_norm(train: bool, *, dtype: DTypeLike = jnp.float32, name: str | None = None) -> nn.Module:
    """BatchNorm over every axis but the last."""
    return nn.BatchNorm(not train, momentum=0.9, epsilon=1e-5, dtype=dtype, name=name)


class Attention(nn.Module):
    """Multi-head self-attention on [B, N, F], with query, key and value from one product."""

    heads: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        batch, length, width = tokens.shape
        qkv = Dense(3 * width, dtype=self.dtype, name="qkv")(tokens)
        query, key, value = qkv.reshape(batch, length, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        scores = jnp.einsum("bhqd,bhkd->bhqk", query, key, preferred_element_type=jnp.float32)
        weights = nn.softmax(scores * query.shape[-1] ** -0.5).astype(self.dtype)
        mixed = (weights @ value).transpose(0, 2, 1, 3).reshape(tokens.shape)
        return Dense(width, dtype=self.dtype, name="proj")(mixed)
