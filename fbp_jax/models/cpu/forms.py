"""Products, convolutions and pooling in forms that XLA runs quickly on a CPU.

Each has a hand-written gradient, because the automatic one is several times slower there. Maps are
[B, H, W, C].
"""

import itertools
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array, lax

_LONGEST_UNROLLED_SUM = 8

lax_convolve = partial(lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def _rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def _taps(x: Array, size: int, stride: int, padding: int, fill: float = 0) -> list[Array]:
    """For each position in a sliding window, row by row, the map of the pixels that it passes over."""
    x = jnp.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)], constant_values=fill)
    batch, height, width, channels = x.shape
    return [
        lax.slice(
            x,
            (0, i, j, 0),
            (batch, height - size + 1 + i, width - size + 1 + j, channels),
            (1, stride, stride, 1),
        )
        for i, j in itertools.product(range(size), repeat=2)
    ]


def patches(x: Array, size: int, stride: int, padding: int) -> Array:
    """[B, h, w, size * size * C] each window's pixels in a row, so that a convolution is one matrix product."""
    return jnp.concatenate(_taps(x, size, stride, padding), axis=-1)


def _reverse_padding(y: Array, shape: tuple[int, ...], size: int, stride: int, padding: int) -> list[tuple[int, int]]:
    """Margins for the output y, dilated by the stride, that lead back to an input of `shape`."""
    return [(size - 1 - padding, shape[axis] + padding - 1 - (y.shape[axis] - 1) * stride) for axis in (1, 2)]


def _reverse_taps(y: Array, shape: tuple[int, ...], size: int, stride: int, padding: int) -> list[Array]:
    """The transpose of each of `_taps`: the output map y, put back on an input of `shape` among zeros."""
    edges = [(*ends, stride - 1) for ends in _reverse_padding(y, shape, size, stride, padding)]
    spread = lax.pad(y, jnp.zeros((), y.dtype), [(0, 0, 0), *edges, (0, 0, 0)])
    return _taps(spread, size, stride=1, padding=0)[::-1]


def _weighted_sum(taps: list[Array], kernel: Array) -> Array:
    return reduce(jnp.add, map(jnp.multiply, taps, _rows(kernel)))


@jax.custom_vjp
def matmul(x: Array, kernel: Array) -> Array:
    """Float32 [..., C] @ [C, F], multiplied in the kernel's type."""
    # Only a product with a float32 result reaches the bfloat16 instructions.
    product = jnp.matmul(_rows(x).astype(kernel.dtype), kernel, preferred_element_type=jnp.float32)
    return product.reshape(*x.shape[:-1], -1)


def _matmul_backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    x, kernel = saved
    # In this order XLA reads both arrays where they lie, and makes no transposed copy.
    grad_kernel = jnp.einsum("nc,nf->cf", _rows(x), _rows(grad))
    return matmul(grad, kernel.T), grad_kernel.astype(kernel.dtype)


matmul.defvjp(lambda x, kernel: (matmul(x, kernel), (x, kernel)), _matmul_backward)


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def convolve(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """Convolve with kernel [k, k, C, F]."""
    return lax_convolve(x, kernel, (stride, stride), [(padding, padding)] * 2)


def _convolve_backward(stride: int, padding: int, saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    # The automatic gradient permutes the axes. Inside a scan XLA does not put them back in order,
    # and falls to a convolution that is about 30 times slower.
    x, kernel = saved
    size, strides = len(kernel), (stride, stride)
    margins = _reverse_padding(grad, x.shape, size, stride, padding)
    grad_x = lax_convolve(grad, kernel[::-1, ::-1].mT, (1, 1), margins, lhs_dilation=strides)
    margins = [(padding, size - 1 - after) for _, after in margins]
    grad_kernel = lax_convolve(x.swapaxes(0, 3), grad.transpose(1, 2, 0, 3), (1, 1), margins, rhs_dilation=strides)
    return grad_x, grad_kernel.transpose(1, 2, 0, 3)


convolve.defvjp(lambda x, kernel, *window: (convolve(x, kernel, *window), (x, kernel)), _convolve_backward)


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def depthwise(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """Convolve each channel with its own filter from kernel [k, k, 1, C], of the same type as x."""
    return _weighted_sum(_taps(x, len(kernel), stride, padding), kernel)


def _depthwise_backward(stride: int, padding: int, saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    x, kernel = saved
    size, (batch, height, width, channels) = len(kernel), grad.shape
    # Summing all the products at once makes one loop with no copies. It is vectorised only if the sum
    # is short enough to unroll, so short runs of pixels are added first.
    run = max(n for n in range(1, _LONGEST_UNROLLED_SUM + 1) if width % n == 0)
    products = [
        (tap.astype(jnp.float32) * grad).reshape(batch, height, -1, run, channels)
        for tap in _taps(x, size, stride, padding)
    ]
    runs = lax.reduce(products, [jnp.float32(0)] * size**2, lambda a, b: list(map(jnp.add, a, b)), (3,))
    grad_kernel = jnp.stack([_rows(sums).sum(axis=0) for sums in runs])
    grad_x = _weighted_sum(_reverse_taps(grad, x.shape, size, stride, padding), kernel)
    return grad_x, grad_kernel.reshape(kernel.shape).astype(kernel.dtype)


depthwise.defvjp(lambda x, kernel, *window: (depthwise(x, kernel, *window), (x, kernel)), _depthwise_backward)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def max_pool(x: Array, size: int, stride: int, padding: int) -> Array:
    return reduce(jnp.maximum, _taps(x, size, stride, padding, fill=-jnp.inf))


def _max_pool_backward(size: int, stride: int, padding: int, x: Array, grad: Array) -> tuple[Array]:
    taps = _taps(x, size, stride, padding, fill=-jnp.inf)
    largest = reduce(jnp.maximum, taps)
    winner = jnp.zeros(grad.shape, jnp.int8)
    for index in reversed(range(len(taps))):  # Of equal pixels the first wins, as in PyTorch.
        winner = jnp.where(taps[index] == largest, index, winner)
    winners, grads = (_reverse_taps(y, x.shape, size, stride, padding) for y in (winner, grad))
    return (reduce(jnp.add, (jnp.where(winners[i] == i, grads[i], 0) for i in range(len(taps)))),)


max_pool.defvjp(lambda x, *window: (max_pool(x, *window), x), _max_pool_backward)
