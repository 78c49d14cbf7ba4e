"""A network's layers in 8 bits. The ridge, its heads and the denoiser's steps stay in float32.

A transformer's products round their inputs as each photo comes. A ReLU network's deep convolutions round theirs
to fixed steps. Any other large layer works in float32, and stores its weights in float16.
"""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fbp_jax.runs.export.graph import Graph, Node, Value, element_type, evaluate, for_batches, op, to_model
from fbp_jax.runs.export.integer_products import integer_product
from fbp_jax.runs.export.layers import convolution, lower
from fbp_jax.runs.export.rounding import round_weights

_FEWEST_WEIGHTS = 4096  # A smaller layer has nothing to gain.
_FEWEST_CHANNELS = 8  # A layer that reads pixels, or each channel alone, suffers most from rounding.
_DEEP = 128  # channels. In the narrower, first layers, rounding hurts several times as much.
_MOST_WINDOWS = 4096  # of a convolution's inputs, to guide the rounding of its weights
_HEADROOM = 1.5  # times the largest activation that the pictures cause


def quantise(graph: Graph, pictures: np.ndarray) -> Graph:
    nodes = graph.nodes()
    layers = [node for node in nodes if _is_large_layer(node)]
    products = [node for node in layers if node.op == "matmul" and math.prod(node.shape[:-1]) > 1]
    convolutions = [node for node in layers if _is_deep_after_relu(node)]
    maps = _around(convolutions, nodes)
    seen = _activations(graph, [*maps, *(node.inputs[0] for node in products)], pictures)
    grids = {node: _grid(seen[node]) for node in maps}

    def change(old: Node, node: Node) -> Node:
        if old in products:
            node = integer_product(node, seen[old.inputs[0]])
        elif old in convolutions:
            node = _integer_convolution(node, seen[old.inputs[0]], grids[old.inputs[0]][0])
        elif old in layers:
            node = _stored_small(node)
        return op("DequantizeLinear", op("QuantizeLinear", node, *grids[old]), *grids[old]) if old in grids else node

    return graph.rewritten(change)


def _is_large_layer(node: Node) -> bool:
    kernel = node.inputs[1] if node.op in ("matmul", "convolve") else None
    return isinstance(kernel, np.ndarray) and kernel.size >= _FEWEST_WEIGHTS and kernel.shape[-2] >= _FEWEST_CHANNELS


def _is_deep_after_relu(layer: Node) -> bool:
    return layer.op == "convolve" and layer.inputs[0].op == "Relu" and layer.shape[-1] >= _DEEP


def _around(convolutions: list[Node], nodes: list[Node]) -> list[Value]:
    """Each convolution's input and output, the latter after its ReLU if it has one.

    ONNX Runtime works in integers wherever all the values around an operator are rounded.
    """
    readers = defaultdict(list)
    for node in nodes:
        for value in node.inputs:
            readers[id(value)].append(node)
    outputs = (readers[id(c)][0] if [node.op for node in readers[id(c)]] == ["Relu"] else c for c in convolutions)
    return [*(node.inputs[0] for node in convolutions), *outputs]


def _activations(graph: Graph, wanted: list[Value], pictures: np.ndarray) -> dict[Value, np.ndarray]:
    if not wanted:
        return {}
    model = to_model(for_batches(lower(Graph(graph.inputs, wanted))))
    return dict(zip(wanted, evaluate(model.SerializeToString(), pictures), strict=True))


def _grid(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The step and the zero point of 256 levels."""
    low, high = min(values.min(), 0), max(values.max(), 1e-6)
    return np.array(_HEADROOM * (high - low) / 255, np.float32), np.array(round(255 * low / (low - high)), np.uint8)


def _integer_convolution(node: Node, seen: np.ndarray, input_step: np.ndarray) -> Node:
    x, kernel, bias = node.inputs
    size, _, channels, features = kernel.shape
    padded = np.pad(seen.reshape(-1, *seen.shape[-3:]), [(0, 0), *[(node.attributes["padding"],) * 2] * 2, (0, 0)])
    windows = sliding_window_view(padded, (size, size, channels), (1, 2, 3))
    stride = 1 + math.isqrt(math.prod(windows.shape[:3]) // _MOST_WINDOWS)
    windows = windows[:, ::stride, ::stride, ::channels].reshape(-1, size * size * channels)
    # A channel whose weights have all but vanished needs a step in which its bias still fits 32 bits.
    whole, steps = round_weights(kernel.reshape(-1, features), windows, finest=np.abs(bias) / input_step / 2**30)
    unit, zeros = input_step * steps, np.zeros(len(steps), np.int8)
    weights = op("DequantizeLinear", whole.reshape(kernel.shape).transpose(3, 2, 0, 1), steps, zeros, axis=0)
    offsets = op("DequantizeLinear", np.round(bias / unit).astype(np.int32), unit, axis=0)
    return convolution(x, weights, offsets, groups=x.shape[-1] // kernel.shape[2], **node.attributes)


def _stored_small(node: Node) -> Node:
    """ONNX Runtime turns these weights back into float32 as it loads them."""
    x, kernel, bias = node.inputs
    restored = op("Cast", kernel.astype(np.float16), to=element_type(np.float32))
    return replace(node, inputs=(x, replace(restored, shape=kernel.shape), bias))
