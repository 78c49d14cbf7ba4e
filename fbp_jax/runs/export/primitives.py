"""JAX's primitives in ONNX's operators. A rule takes the inputs and parameters, and its `result`'s shape."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jax import lax

from fbp_jax.runs.export.graph import Node, Value, element_type, op

# fmt: off
_ALIKE = {
    "abs": "Abs", "and": "And", "div": "Div", "eq": "Equal", "erf": "Erf", "exp": "Exp", "ge": "GreaterOrEqual",
    "gt": "Greater", "le": "LessOrEqual", "log": "Log", "logistic": "Sigmoid", "lt": "Less", "min": "Min",
    "neg": "Neg", "not": "Not", "or": "Or", "pow": "Pow", "sign": "Sign", "sqrt": "Sqrt", "sub": "Sub", "tanh": "Tanh",
}
# fmt: on


def reshape(x: Value, shape: Sequence[int]) -> Value:
    return (
        x.reshape(shape)
        if isinstance(x, np.ndarray)
        else replace(op("Reshape", x, shape), shape=(*shape,), dtype=x.dtype)
    )


def transpose(x: Value, order: Sequence[int]) -> Value:
    if [*order] == sorted(order):
        return x
    return x.transpose(order) if isinstance(x, np.ndarray) else op("Transpose", x, perm=order)


def _arithmetic(name: str, x: Value, y: Value, **_: Any) -> Node:
    """Add or Mul. A constant for each channel of a layer, such as a bias or a BatchNorm, joins the layer's weights."""
    layer, other = (y, x) if isinstance(x, np.ndarray) else (x, y)
    if not (isinstance(layer, Node) and layer.op in ("matmul", "convolve") and isinstance(other, np.ndarray)):
        return op(name, x, y)
    if other.shape != (*[1] * (other.ndim - 1), layer.shape[-1]) or isinstance(layer.inputs[1], Node):
        return op(name, x, y)
    (source, kernel, bias), each = layer.inputs, other.ravel()
    return replace(
        layer, inputs=(source, kernel, bias + each) if name == "Add" else (source, kernel * each, bias * each)
    )


def _maximum(x: Value, y: Value, **_: Any) -> Node:
    is_relu = isinstance(y, np.ndarray) and y.shape == () and y == 0
    return op("Relu", x) if is_relu else op("Max", x, y)


def _broadcast(x: Value, *, shape: Sequence[int], broadcast_dimensions: Sequence[int], **_: Any) -> Value:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    aligned = reshape(x, [sizes.get(axis, 1) for axis in range(len(shape))])
    return aligned if math.prod(shape) == math.prod(x.shape) else op("Expand", aligned, shape)


def _dot(x: Value, y: Value, *, dimension_numbers: Any, result: Sequence[int], **_: Any) -> Value:
    def as_matrices(value: Value, summed: Sequence[int], batch: Sequence[int], side: int) -> Value:
        free = [axis for axis in range(len(value.shape)) if axis not in (*summed, *batch)]
        groups = [batch, *[free, summed][::side]]
        sizes = [math.prod(value.shape[axis] for axis in group) for group in groups]
        return reshape(transpose(value, [axis for group in groups for axis in group]), sizes[not batch :])

    return reshape(op("MatMul", *map(as_matrices, (x, y), *dimension_numbers, (1, -1))), result)


def _slice(x: Value, *, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> Node:
    axes = range(len(x.shape))
    return op("Slice", x, start_indices, limit_indices, axes, strides or [1 for _ in axes])


def _split(x: Value, *, sizes: Sequence[int], axis: int, **_: Any) -> list[Node]:
    return [op("Slice", x, [end - size], [end], [axis]) for size, end in zip(sizes, np.cumsum(sizes), strict=True)]


def _dynamic_slice(x: Value, *starts: Value, slice_sizes: Sequence[int], **_: Any) -> Value:
    for axis, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        if size < x.shape[axis]:
            rows = op("Add", start, np.arange(size, dtype=start.dtype))
            x = replace(op("Gather", x, rows, axis=axis), shape=x.shape)
    return x


def _gather(x: Value, indices: Value, *, result: Sequence[int], **parameters: Any) -> Node:
    if isinstance(indices, Node):
        if len(x.shape) == 1 and indices.shape == (*result, 1):
            return op("Gather", x, reshape(indices, result))
        return op("unknown", x, name="gather at computed places")
    # JAX gathers the elements' own numbers, which tells where each result comes from.
    places = np.arange(math.prod(x.shape), dtype=np.int32).reshape(x.shape)
    taken = lax.gather_p.bind(places, indices, **parameters | {"fill_value": 0})
    return op("Gather", reshape(x, [-1]), np.asarray(taken))


def _pad(x: Value, fill: Value, *, padding_config: Any, **_: Any) -> Node:
    before, after, between = zip(*padding_config, strict=True)
    return op("unknown", x, name="pad between elements") if any(between) else op("Pad", x, before + after, fill)


def _window_sum(x: Value, *, window_dimensions: Any, window_strides: Any, padding: Any, **_: Any) -> Node:
    if len(x.shape) != 4 or window_dimensions[0] * window_dimensions[3] > 1:
        return op("unknown", x, name="a sum over windows that are not in a feature map")
    window, pads = window_dimensions[1:3], np.transpose(padding[1:3]).ravel().tolist()
    mean = on_map("AveragePool", x, kernel_shape=window, strides=window_strides[1:3], pads=pads, count_include_pad=1)
    return op("Mul", mean, float(math.prod(window)))


def on_map(name: str, x: Value, *others: Value, **attributes: Any) -> Node:
    """An operator that wants channels first, on a map [B, H, W, C]. A runtime cancels neighbouring transposes."""
    return op("Transpose", op(name, transpose(x, (0, 3, 1, 2)), *others, **attributes), perm=(0, 2, 3, 1))


def _cast(x: Value, dtype: Any) -> Node:
    return op("Cast", x, to=element_type(dtype))


def _reduce(name: str, x: Value, *, axes: Sequence[int], **_: Any) -> Node:
    if x.dtype == bool:  # Few runtimes reduce truth values.
        return _cast(op(name, _cast(x, np.int32), axes, keepdims=0, noop_with_empty_axes=1), bool)
    return op(name, x, axes, keepdims=0, noop_with_empty_axes=1)


def _select(which: Value, *cases: Value, **_: Any) -> Node:
    if which.dtype != bool:
        return op("unknown", which, name="a choice among several cases")
    if cases[0].dtype == bool:
        return op("Or", op("And", which, cases[1]), op("And", op("Not", which), cases[0]))
    return op("Where", which, cases[1], cases[0])


RULES: dict[str, Callable[..., Any]] = {
    **{primitive: lambda *xs, name=name, **_: op(name, *xs) for primitive, name in _ALIKE.items()},
    **dict.fromkeys(("copy", "stop_gradient", "sharding_constraint"), lambda x, **_: x),
    **dict.fromkeys(("reshape", "squeeze"), lambda x, result, **_: reshape(x, result)),
    "add": functools.partial(_arithmetic, "Add"),
    "argmax": lambda x, axes, index_dtype, **_: _cast(op("ArgMax", x, axis=axes[0], keepdims=0), index_dtype),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *xs, dimension, **_: op("Concat", *xs, axis=dimension),
    "convert_element_type": lambda x, new_dtype, **_: x if x.dtype == new_dtype else _cast(x, new_dtype),
    "dot_general": _dot,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "integer_pow": lambda x, y, **_: op("Mul", x, x) if y == 2 else op("Pow", x, float(y)),
    "log1p": lambda x, **_: op("Log", op("Add", x, 1.0)),
    "max": _maximum,
    "mul": functools.partial(_arithmetic, "Mul"),
    "ne": lambda x, y, **_: op("Not", op("Equal", x, y)),
    "pad": _pad,
    "reduce_and": functools.partial(_reduce, "ReduceMin"),
    "reduce_max": functools.partial(_reduce, "ReduceMax"),
    "reduce_min": functools.partial(_reduce, "ReduceMin"),
    "reduce_or": functools.partial(_reduce, "ReduceMax"),
    "reduce_sum": functools.partial(_reduce, "ReduceSum"),
    "reduce_window_sum": _window_sum,
    "rsqrt": lambda x, **_: op("Reciprocal", op("Sqrt", x)),
    "select_n": _select,
    "slice": _slice,
    "split": _split,
    "square": lambda x, **_: op("Mul", x, x),
    "stack": lambda *xs, axis, **_: op("Concat", *(op("Unsqueeze", x, [axis]) for x in xs), axis=axis),
    "unstack": lambda x, axis, **_: [op("Gather", x, place, axis=axis) for place in range(x.shape[axis])],
    "transpose": lambda x, permutation, **_: transpose(x, permutation),
}
