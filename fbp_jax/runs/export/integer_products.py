"""Matrix products in 8-bit integers, and what keeps them accurate.

A transformer's activations have a few channels, and a few tokens, that are hundreds of times larger than the rest.
Rounded to one step, the rest would vanish. Three changes that leave the product as it is even them out:

- smoothing divides each channel by a constant, and multiplies its weights by it (Xiao et al., 2023);
- rotation mixes blocks of channels by a Hadamard matrix, and the weights likewise (Ashkboos et al., 2024);
- each token is divided by its own largest value, and its result multiplied by that.

Each costs time, so a layer gets the cheapest of the `_FORMS` that is accurate enough.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import hadamard

from fbp_jax.runs.export.graph import Node, element_type, op

_BLOCK = 32  # channels that are rotated together
_NOISE = 0.02  # the error allowed from rounding a layer's input, as a share of its output's usual size


class Form(NamedTuple):
    smoothed: bool
    rotated: bool
    by_token: bool


_FORMS = (
    Form(False, False, False),
    Form(True, False, False),
    Form(True, True, False),
    Form(True, False, True),
    Form(True, True, True),
)


def round_weights(
    kernel: np.ndarray, *, in_pairs: bool = True, finest: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """[..., F] as int8, and each column's step.

    An x86 CPU without VNNI adds each two neighbouring products in 16 bits. So that they cannot overflow, no such
    pair of weights sums to more than 128 steps, which costs half a bit.
    """
    rows = kernel.reshape(-1, kernel.shape[-1])
    largest = np.abs(rows).max(0)
    if in_pairs:
        largest = np.maximum(largest, np.abs(rows[:-1:2] + rows[1::2]).max(0))
    steps = np.maximum(largest / 127, finest + 1e-20).astype(np.float32)
    return np.round(kernel / steps).astype(np.int8), steps


def integer_product(node: Node, seen: np.ndarray) -> Node:
    """A `matmul` node in integers. `seen` [pictures, ..., C] are some of its inputs."""
    x, kernel, bias = node.inputs
    seen = seen.reshape(len(seen), -1, len(kernel))
    mean, spread = _usual(seen)
    # A LayerNorm's own scale and bias can smooth and centre its output for nothing.
    after_norm = x.op == "layer_norm"
    if after_norm:
        seen, bias, spread = seen - mean, bias + mean @ kernel, spread + 0.05 * spread.mean()
    else:  # Photos may wake channels that the pictures left quiet.
        spread = spread + 0.3 * spread.mean()
    weight = np.linalg.norm(kernel, axis=1)
    divisors = np.sqrt((spread + 1e-12) / (weight + 1e-3 * weight.mean() + 1e-12))
    rotation = _rotation(math.gcd(_BLOCK, len(kernel)))
    allowed = _NOISE * np.median(np.linalg.norm((seen[:, ::7] - np.median(seen[:, ::7], (0, 1))) @ kernel, axis=-1))

    for form in _FORMS[after_norm:]:
        inputs, weights = (seen / divisors, kernel * divisors[:, None]) if form.smoothed else (seen, kernel)
        if form.rotated:
            inputs, weights = _rotate(inputs, rotation), _rotate(weights.T, rotation).T
        if _rounding_error(inputs, form.by_token) * np.linalg.norm(weights) <= allowed:
            break
    import os
    if os.environ.get("SHOW"): print(int(form.smoothed)+2*form.rotated+4*form.by_token, end=" ")

    if after_norm:
        source, scale, shift = x.inputs
        x = replace(x, inputs=(source, scale / divisors, (shift - mean) / divisors))
    elif form.smoothed:
        x = op("Mul", x, 1 / divisors)
    if form.rotated:
        x = op("MatMul", op("Reshape", x, (-1, len(rotation))), rotation)
    whole, steps = round_weights(weights)
    bias = bias + _usual(inputs)[0] @ (weights - whole * steps)  # what rounding the weights loses on average
    return op("Reshape", _product(op("Reshape", x, (-1, len(kernel))), whole, steps, bias, form.by_token), node.shape)


def _usual(seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's mean and standard deviation, without the outsize tokens."""
    lengths = np.linalg.norm(seen, axis=-1)
    tokens = seen[lengths <= 3 * np.median(lengths)]
    return tokens.mean(0), tokens.std(0)


def _rotation(size: int) -> np.ndarray:
    """Random signs keep channels that rise together from piling up in one."""
    signs = np.random.default_rng(0).choice([-1, 1], (size, 1))
    return (signs * hadamard(size) / size**0.5).astype(np.float32)


def _rotate(x: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    return (x.reshape(-1, len(rotation)) @ rotation).reshape(x.shape)


def _rounding_error(inputs: np.ndarray, by_token: bool) -> float:
    """Its standard deviation for one value of `inputs` [pictures, tokens, C], in the worst picture's usual token."""
    sizes = np.abs(inputs).max(-1, keepdims=True) + 1e-20 if by_token else np.ones((len(inputs), 1, 1), np.float32)
    steps = np.ptp(inputs / sizes, axis=(1, 2)) / 255 * np.median(sizes, (1, 2))
    return steps.max() / 12**0.5


def _product(x: Node, whole: np.ndarray, steps: np.ndarray, bias: np.ndarray, by_token: bool) -> Node:
    """ONNX Runtime fuses the rounding, the product and the scaling."""
    sizes = op("Add", op("ReduceMax", op("Abs", x), [1]), 1e-20)
    rounding = op("DynamicQuantizeLinear", op("Div", x, sizes) if by_token else x, results=3)
    rounded, step, zero = (op("result", rounding, index=index) for index in range(3))
    sums = op("Cast", op("MatMulInteger", rounded, whole, zero), to=element_type(np.float32))
    y = op("Mul", sums, op("Mul", step, steps))
    return op("Add", op("Mul", y, sizes) if by_token else y, bias)
