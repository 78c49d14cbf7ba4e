"""The networks' whole operations, as ONNX's operators in float32."""

from dataclasses import replace
from typing import Any

from fbp_jax.runs.export.graph import Graph, Node, Value, op
from fbp_jax.runs.export.primitives import on_map, transpose


def lower(graph: Graph) -> Graph:
    """The same with ONNX's operators alone."""

    def change(_: Node, node: Node) -> Node:
        if node.op == "Scan":
            return replace(node, attributes={**node.attributes, "body": lower(node.attributes["body"])})
        return _LAYERS[node.op](*node.inputs, **node.attributes) if node.op in _LAYERS else node

    return graph.rewritten(change)


def convolution(x: Value, kernel: Value, bias: Value, *, groups: int, stride: int, padding: int, **_: Any) -> Node:
    """Of a map [B, H, W, C], with a kernel in ONNX's order: [F, C / groups, k, k]."""
    return on_map("Conv", x, kernel, bias, strides=[stride] * 2, pads=[padding] * 4, group=groups)


def _convolve(x: Value, kernel: Value, bias: Value, **settings: Any) -> Node:
    return convolution(x, transpose(kernel, (3, 2, 0, 1)), bias, groups=x.shape[-1] // kernel.shape[2], **settings)


def _max_pool(x: Value, *, size: int, stride: int, padding: int) -> Node:
    return on_map("MaxPool", x, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[padding] * 4)


def _attend(query: Value, key: Value, value: Value, bias: Value | None = None, *, heads: int, **_: Any) -> Node:
    masks = [] if bias is None else [op("Tile", bias, (query.shape[0] // bias.shape[0], 1, 1, 1))]
    return op("Attention", query, key, value, *masks, q_num_heads=heads, kv_num_heads=heads)


_LAYERS: dict[str, Any] = {
    "matmul": lambda x, kernel, bias, **_: op("Add", op("MatMul", x, kernel), bias),
    "convolve": _convolve,
    "max_pool": _max_pool,
    "attend": _attend,
    "layer_norm": lambda *inputs, epsilon: op("LayerNormalization", *inputs, epsilon=epsilon),
    "exact_gelu": lambda x: op("Gelu", x),
    "tanh_gelu": lambda x: op("Gelu", x, approximate="tanh"),
}
