"""3x3 convolutions with a quarter of the multiplications: F(4x4, 3x3) of Lavin and Gray (2016).

Each 6x6 tile of the input and each filter is evaluated at 36 points, where the convolution is one
matrix product a point; interpolating back gives a 4x4 tile of the output. The relative error in
float32 is about 1e-5, so this form is used only when a gradient is taken.
"""

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array
from numpy.lib.stride_tricks import sliding_window_view

from fbp_jax.models.cpu import forms

FEWEST_CHANNELS = 64  # With fewer, moving the tiles about costs more than the products save.
_LARGE_MAP = 400  # pixels

_POINTS = np.array([0, 1, -1, 2, -0.5])  # And infinity. These keep rounding errors small.


def _evaluation(terms: int) -> np.ndarray:
    """[36, terms**2]: from the coefficients of a polynomial in two variables to its values."""
    matrix = np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])
    return np.kron(matrix, matrix)


_INPUT = np.linalg.inv(_evaluation(6)).T.astype(np.float32)
_FILTER = _evaluation(3).astype(np.float32)
_OUTPUT = _evaluation(4).astype(np.float32)


def _tiles(x: Array, size: int) -> Array:
    """[B, H, W, C] -> [size**2, B, tiles, C]: squares centred on each 4x4 tile, zero past the edges."""
    margin = (size - 4) // 2
    rows = jnp.pad(x.reshape(-1, x.shape[-1]), [(0, 1), (0, 0)])
    zero_row = len(rows) - 1
    edges = [(margin, margin + -side % 4) for side in x.shape[1:3]]
    index = np.pad(np.arange(zero_row).reshape(x.shape[:3]), [(0, 0), *edges], constant_values=zero_row)
    windows = sliding_window_view(index, (size, size), axis=(1, 2))[:, ::4, ::4]
    return rows.at[rearrange(windows, "b h w i j -> (i j) b (h w)")].get(
        mode="promise_in_bounds", wrap_negative_indices=False
    )


def _change_basis(matrix: np.ndarray, x: Array) -> Array:
    return jnp.tensordot(matrix, x, axes=1)


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    _, height, width, _ = x.shape
    inputs = _change_basis(_INPUT, _tiles(x, 6))
    filters = _change_basis(_FILTER, kernel.reshape(9, *kernel.shape[2:]))
    tiles = _change_basis(_OUTPUT.T, jnp.einsum("pbtc,pcf->pbtf", inputs, filters))
    y = rearrange(tiles, "(i j) b (h w) f -> b (h i) (w j) f", i=4, h=-(-height // 4))
    return y[:, :height, :width], (inputs, kernel)


def _backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    inputs, kernel = saved
    grad_filters = jnp.einsum("pbtc,pbtf->pcf", inputs, _change_basis(_OUTPUT, _tiles(grad, 4)))
    grad_kernel = _change_basis(_FILTER.T, grad_filters).reshape(kernel.shape)
    return _forward(grad, kernel[::-1, ::-1].mT)[0], grad_kernel


@jax.custom_vjp
def _convolve_together(x: Array, kernel: Array) -> Array:
    return forms.convolve(x, kernel, 1, 1)


_convolve_together.defvjp(_forward, _backward)


def convolve(x: Array, kernel: Array) -> Array:
    """Convolve x [B, H, W, C] with kernel [3, 3, C, F], at stride 1 with padding 1."""
    if x.shape[1] * x.shape[2] < _LARGE_MAP:
        return _convolve_together(x, kernel)
    # One image's tiles stay in the cache, and are enough to fill the matrix products.
    return jax.lax.map(lambda image: _convolve_together(image[None], kernel)[0], x)
