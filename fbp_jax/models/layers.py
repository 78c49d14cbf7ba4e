"""Layers shared by the networks, with PyTorch's conventions.

Parameters are float32. `dtype` is the type that a layer computes in, as `ops` describes; statistics
and softmax are always taken in float32.
"""

from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.nn.initializers import Initializer
from jax.typing import DTypeLike

from fbp_jax.models import ops

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

torch_uniform = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
fan_out_normal = nn.initializers.variance_scaling(2, "fan_out", "normal")


def standardise(images: Array, mean: Sequence[float] = IMAGENET_MEAN, std: Sequence[float] = IMAGENET_STD) -> Array:
    """RGB in [0, 1], as a network that was trained with these statistics expects it."""
    return (images - jnp.array(mean)) / jnp.array(std)


@ops.interceptable
def exact_gelu(x: Array) -> Array:
    """JAX's own exact GELU goes through erfc, which is much slower on a CPU than erf."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


@ops.interceptable
def tanh_gelu(x: Array) -> Array:
    return nn.gelu(x)


def swiglu(x: Array) -> Array:
    """[..., 2 * F] to [..., F]: the first half gates the second."""
    gate, value = jnp.split(x, 2, axis=-1)
    return nn.silu(gate) * value


def _torch_bias(fan_in: int) -> Callable[..., Array]:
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
        y = ops.matmul(x, kernel, self.dtype)
        if self.use_bias:
            y += self.param("bias", _torch_bias(x.shape[-1]), (self.features,)).astype(y.dtype)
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
        y = ops.convolve(x, kernel, self.stride, padding, self.dtype)
        if self.use_bias:
            y += self.param("bias", _torch_bias(self.size**2 * inputs), (self.features,)).astype(y.dtype)
        return y


class BatchNorm(nn.Module):
    """Normalise over every axis but the last, then apply `activation`."""

    train: bool
    activation: Callable[[Array], Array] = jax.nn.identity
    dtype: DTypeLike = jnp.float32
    momentum: float = 0.9
    epsilon: float = 1e-5
    initial_scale: float = 1.0
    initial_bias: float = 0.0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape, axes = x.shape[-1:], range(x.ndim - 1)
        scale = self.param("scale", nn.initializers.constant(self.initial_scale), shape)
        bias = self.param("bias", nn.initializers.constant(self.initial_bias), shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape)
        mean, var = running_mean.value, running_var.value
        x = x.astype(jnp.float32)
        if self.train:
            mean = x.mean(axes)
            var = jnp.maximum((x * x).mean(axes) - mean * mean, 0)
            if not self.is_initializing():
                running_mean.value += (1 - self.momentum) * (mean - running_mean.value)
                running_var.value += (1 - self.momentum) * (var - running_var.value)
        scale *= jax.lax.rsqrt(var + self.epsilon)

        def finish(x: Array, scale: Array, shift: Array) -> Array:
            return self.activation(x * scale + shift).astype(ops.activation_type(self.dtype))

        # Recomputing this for the gradient costs a CPU less than storing its intermediate maps.
        return (jax.checkpoint(finish) if ops.on_cpu() else finish)(x, scale, bias - mean * scale)


class Attention(nn.Module):
    """Multi-head self-attention on [B, N, F], with query, key and value from one product."""

    heads: int
    qkv_bias: bool = True
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, tokens: Array, bias: Array | None = None) -> Array:
        width = tokens.shape[-1]
        query, key, value = jnp.split(Dense(3 * width, self.qkv_bias, self.dtype, name="qkv")(tokens), 3, axis=-1)
        mixed = ops.attend(query, key, value, self.heads, self.dtype, bias)
        return Dense(width, dtype=self.dtype, name="proj")(mixed)


def feed_forward(x: Array, hidden: int, activation: Callable[[Array], Array], dtype: DTypeLike) -> Array:
    """[..., F] to [..., F] through two dense layers, which belong to the compact module that calls this."""
    activated = activation(Dense(hidden, dtype=dtype, name="fc1")(x))
    return Dense(x.shape[-1], dtype=dtype, name="fc2")(activated)


class TransformerLayer(nn.Module):
    """Attention and then a two-layer network, each after a LayerNorm and added to the tokens [B, ..., F]."""

    attention: Callable[..., nn.Module]  # from a `dtype` and a `name`
    hidden: int
    activation: Callable[[Array], Array]
    epsilon: float = 1e-5
    layer_scale: bool = False  # whether each branch has a learned gain for each channel
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        def gain(name: str) -> Array | float:
            return self.param(name, nn.initializers.ones, tokens.shape[-1:]) if self.layer_scale else 1.0

        normalised = nn.LayerNorm(self.epsilon, name="norm1")(tokens)
        tokens += gain("layer_scale1") * self.attention(dtype=self.dtype, name="attn")(normalised)
        normalised = nn.LayerNorm(self.epsilon, name="norm2")(tokens)
        return tokens + gain("layer_scale2") * feed_forward(normalised, self.hidden, self.activation, self.dtype)
