"""A transformer's matrix products in 8-bit integers.

Its activations have a few channels, and a few tokens, that are hundreds of times larger than the rest. Rounded to
one step, the rest would vanish. Three changes that leave the product as it is even them out:

- each channel is divided by a constant, and its weights multiplied by it (SmoothQuant: Xiao et al., 2023);
- blocks of channels are mixed by a Hadamard matrix, and the weights likewise (QuaRot: Ashkboos et al., 2024);
- after an activation, each token is divided by its own largest value, and its result multiplied by that.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import hadamard

from fbp_jax.runs.export.graph import Node, element_type, op
from fbp_jax.runs.export.rounding import round_weights

_BLOCK = 32  # channels that are mixed together


def integer_product(node: Node, seen: np.ndarray) -> Node:
    """A `matmul` node in integers. `seen` [..., C] are some of its inputs."""
    x, kernel, bias = node.inputs
    seen, by_token = seen.reshape(-1, len(kernel)), x.op not in ("attend", "layer_norm")
    lengths = np.linalg.norm(seen, axis=1)
    usual = seen[lengths <= 3 * np.median(lengths)]
    if x.op == "layer_norm":  # Its own scale and bias can centre and divide the channels at no cost.
        (source, scale, shift), centre, divisors = x.inputs, usual.mean(0), _divisors(usual, kernel, 0.05)
        x, bias = replace(x, inputs=(source, scale / divisors, (shift - centre) / divisors)), bias + centre @ kernel
        seen = seen - centre
    else:
        divisors = _divisors(usual, kernel, 0.3)
        x = op("Mul", x, 1 / divisors)

    rotation = _rotation(math.gcd(_BLOCK, len(kernel)))
    x = op("Reshape", op("MatMul", op("Reshape", x, (-1, len(rotation))), rotation), (-1, len(kernel)))
    weights = np.ascontiguousarray(_mixed(kernel.T * divisors, rotation).T)
    whole, steps = round_weights(weights, _mixed(seen / divisors, rotation))
    if by_token:  # Once mixed, a token has about as large values of either sign.
        sizes = op("Max", op("ReduceMax", x, [1]), 1e-12)
        y = op("Mul", _product(op("Div", x, sizes), whole, steps), sizes)
    else:
        y = _product(x, whole, steps)
    return op("Reshape", op("Add", y, bias), node.shape)


def _divisors(seen: np.ndarray, kernel: np.ndarray, floor: float) -> np.ndarray:
    """[C] that make a channel's spread equal its weights' size. The `floor` is for channels that other photos wake."""
    spread, size = (each + floor * each.mean() + 1e-12 for each in (seen.std(0), np.linalg.norm(kernel, axis=1)))
    return np.sqrt(spread / size)


def _rotation(size: int) -> np.ndarray:
    """Random signs keep channels that rise together from piling up in one."""
    signs = np.random.default_rng(0).choice([-1, 1], (size, 1))
    return (signs * hadamard(size) / size**0.5).astype(np.float32)


def _mixed(rows: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    return (rows.reshape(-1, len(rotation)) @ rotation).reshape(rows.shape)


def _product(x: Node, whole: np.ndarray, steps: np.ndarray) -> Node:
    """ONNX Runtime fuses the rounding, the product and the scaling."""
    rounding = op("DynamicQuantizeLinear", x, results=3)
    rounded, step, zero = (op("result", rounding, index=index) for index in range(3))
    sums = op("Cast", op("MatMulInteger", rounded, whole, zero), to=element_type(np.float32))
    return op("Mul", sums, op("Mul", step, steps))
