"""The heavy operations, each in the form that is quickest on the platform.

`dtype` is the type that matrices are multiplied in. Accelerators use it for convolutions and results
too; a CPU keeps those in float32, which is quicker there.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jax import Array, lax
from jax.typing import DTypeLike

from fbp_jax.models.cpu import forms, winograd

_DEEP = 128  # channels
_SMALL_MAP = 25  # pixels

Operation = Callable[..., Array]
_interceptor: ContextVar[Operation | None] = ContextVar("interceptor", default=None)


@contextmanager
def intercepting(interceptor: Operation) -> Iterator[None]:
    """Within this block, a call of an `interceptable` operation becomes `interceptor(operation, *arguments)`."""
    token = _interceptor.set(interceptor)
    try:
        yield
    finally:
        _interceptor.reset(token)


def interceptable(operation: Operation) -> Operation:
    """Marks an operation that an export takes whole, since other runtimes have their own quick form of it."""

    @functools.wraps(operation)
    def call(*arguments: object, **options: object) -> Array:
        interceptor = _interceptor.get()
        return (functools.partial(interceptor, operation) if interceptor else operation)(*arguments, **options)

    return call


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def activation_type(dtype: DTypeLike) -> DTypeLike:
    """The type of the arrays between layers."""
    return jnp.float32 if on_cpu() else dtype


@interceptable
def matmul(x: Array, kernel: Array, dtype: DTypeLike) -> Array:
    """[..., C] @ [C, F]."""
    x, kernel = x.astype(activation_type(dtype)), kernel.astype(dtype)
    return forms.matmul(x, kernel) if on_cpu() else x @ kernel


@interceptable
def convolve(x: Array, kernel: Array, stride: int, padding: int, dtype: DTypeLike) -> Array:
    """Convolve x [B, H, W, C] with kernel [k, k, C, F], or depthwise with [k, k, 1, C]."""
    x, kernel = x.astype(activation_type(dtype)), kernel.astype(activation_type(dtype))
    size, _, inputs, features = kernel.shape
    groups = x.shape[-1] // inputs
    if groups > 1 and on_cpu():
        return forms.depthwise(x, kernel, stride, padding)
    if groups == 1 and on_cpu():
        if (size, padding) == (1, 0):
            return matmul(x[:, ::stride, ::stride], kernel[0, 0], dtype)
        # XLA's own form is up to a hundred times slower on small, deep maps.
        if inputs >= _DEEP and (stride > 1 or x.shape[1] * x.shape[2] <= _SMALL_MAP):
            return matmul(forms.patches(x, size, stride, padding), kernel.reshape(-1, features), dtype)
        if (size, stride, padding) == (3, 1, 1) and min(inputs, features) >= winograd.FEWEST_CHANNELS:
            return winograd.convolve(x, kernel)
        return forms.convolve(x, kernel, stride, padding)
    return forms.lax_convolve(x, kernel, (stride, stride), [(padding, padding)] * 2, feature_group_count=groups)


@interceptable
def max_pool(x: Array, size: int, stride: int, padding: int) -> Array:
    if on_cpu():
        return forms.max_pool(x, size, stride, padding)
    return nn.max_pool(x, (size, size), (stride, stride), ((padding, padding),) * 2)


@interceptable
def attend(query: Array, key: Array, value: Array, heads: int, dtype: DTypeLike, bias: Array | None = None) -> Array:
    """Scaled dot-product attention, on and to [B, N, heads * d].

    `bias` [W, heads, N, N] is added to the scores of each run of W sequences.
    """
    query *= (query.shape[-1] // heads) ** -0.5
    # With one batch axis, and the keys not transposed, a CPU multiplies in bfloat16 and makes the fewest copies.
    query, key, value = (rearrange(x.astype(dtype), "b n (h d) -> (b h) n d", h=heads) for x in (query, key, value))
    scores = jnp.einsum("bnd,bmd->bnm", query, key, preferred_element_type=jnp.float32)
    if bias is not None:
        scores = (scores.reshape(-1, *bias.shape) + bias).reshape(scores.shape)
    weights = jnp.exp(scores - lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    mixed = jnp.matmul(weights.astype(dtype), value, preferred_element_type=jnp.float32)
    # Dividing after the product touches d values for each token, not N.
    mixed /= weights.sum(axis=-1, keepdims=True)
    return rearrange(mixed, "(b h) n d -> b n (h d)", h=heads).astype(activation_type(dtype))
