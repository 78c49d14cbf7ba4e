"""A computation as a graph of ONNX's operators, and that graph as an ONNX model."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from fbp_jax.core.errors import FbpError

PRODUCER = "fbp-jax"
_MOST_BYTES = 2_100_000_000  # of a protocol buffer
_OPSET, _IR_VERSION = 23, 11  # the first with Attention


@dataclass(frozen=True, eq=False)
class Node:
    """An operator and its result. Operators in lower case are ours, and the others are ONNX's."""

    op: str
    inputs: tuple[Any, ...] = ()  # each a `Value`
    attributes: Mapping[str, Any] = field(default_factory=dict)
    shape: tuple[Any, ...] = ()  # known for what JAX traced, and for a graph's inputs and outputs
    dtype: Any = np.float32


type Value = Node | np.ndarray  # An array is a constant.


class Graph(NamedTuple):
    inputs: Sequence[Node]
    outputs: Sequence[Value]

    def nodes(self) -> list[Node]:
        """All that the outputs need, each after its own inputs."""
        done: dict[Node, None] = {}
        waiting = [value for value in self.outputs if isinstance(value, Node)]
        while waiting:
            missing = [value for value in waiting[-1].inputs if isinstance(value, Node) and value not in done]
            if missing:
                waiting += missing
            else:
                done[waiting.pop()] = None
        return [*done]

    def rewritten(self, change: Callable[[Node, Node], Node]) -> "Graph":
        """With `change(node, the same on its changed inputs)` in the place of each node."""
        new = {node: node for node in self.inputs}

        def current(values: Sequence[Value]) -> tuple[Value, ...]:
            return tuple(new[value] if isinstance(value, Node) else value for value in values)

        for node in self.nodes():
            if node not in new:
                changed = change(node, replace(node, inputs=current(node.inputs)))
                new[node] = replace(changed, shape=node.shape, dtype=node.dtype)
        return Graph(self.inputs, current(self.outputs))


def op(name: str, /, *inputs: Any, **attributes: Any) -> Node:
    """A node. Among its inputs, a float stands for a float32 constant, and a list or tuple for int64 ones."""

    def value(given: Any) -> Value:
        if isinstance(given, Node | np.ndarray | np.generic):
            return given if isinstance(given, Node) else np.asarray(given)
        return np.array(given, np.float32 if isinstance(given, float) else np.int64)

    return Node(name, tuple(map(value, inputs)), attributes)


def scan(body: Graph, carried: Sequence[Value], scanned: Sequence[Value]) -> list[Node]:
    """The last carried values and the stacked other outputs, of `body` run along the first axis of `scanned`."""
    loop = op("Scan", *carried, *scanned, body=body, num_scan_inputs=len(scanned))
    return [op("result", loop, index=index) for index in range(len(body.outputs))]


def for_batches(graph: Graph) -> Graph:
    """A graph for one photo, run on each of a batch in turn.

    A photo's score then never depends on the others, and its activations stay in the CPU's cache.
    """
    inputs = [replace(node, shape=("batch", *node.shape)) for node in graph.inputs]
    pairs = zip(scan(graph, [], inputs), graph.outputs, strict=True)
    return Graph(inputs, [replace(node, shape=("batch", *one.shape), dtype=one.dtype) for node, one in pairs])


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def to_model(graph: Graph, names: Sequence[str] = ()) -> onnx.ModelProto:
    """`names` are for the inputs and then the outputs. Everything else is known by a number alone."""
    if _bytes(graph) > _MOST_BYTES:
        raise FbpError("This model's float32 weights exceed ONNX's limit of 2 GB. Export it to a folder instead.")
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(onnx.GraphProto(), opset_imports=opsets, ir_version=_IR_VERSION, producer_name=PRODUCER)
    _write(graph, model.graph, model.graph, map(str, itertools.count()), names)
    return model


def evaluate(model: str | bytes, images: np.ndarray) -> list[np.ndarray]:
    """The outputs of a model's file, or of its contents."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: images})


def _bytes(graph: Graph) -> int:
    nodes = graph.nodes()
    own = sum(value.nbytes for node in nodes for value in node.inputs if not isinstance(value, Node))
    return own + sum(_bytes(node.attributes["body"]) for node in nodes if node.op == "Scan")


def _write(
    graph: Graph, proto: onnx.GraphProto, top: onnx.GraphProto, numbers: Iterator[str], names: Sequence[str] = ()
) -> None:
    """Fill `proto`, which is the `top` graph or the body of a loop in it."""
    given = itertools.chain(names, numbers)
    results = {id(node): [next(given)] for node in graph.inputs}
    outputs = [next(given) for _ in graph.outputs]

    def name(value: Value) -> str:
        if id(value) not in results:
            results[id(value)] = [next(numbers)]
            home = proto if value.dtype == np.int64 else top  # ONNX infers shapes only from a graph's own constants.
            home.initializer.append(numpy_helper.from_array(np.asarray(value), results[id(value)][0]))
        return results[id(value)][0]

    for node in graph.nodes():
        if node.op == "result":
            results[id(node)] = [results[id(node.inputs[0])][node.attributes["index"]]]
        elif node.op != "input":
            attributes = dict(node.attributes)
            if body := attributes.get("body"):
                attributes["body"] = onnx.GraphProto()
                _write(body, attributes["body"], top, numbers)
            count = len(body.outputs) if body else attributes.pop("results", 1)
            results[id(node)] = [next(numbers) for _ in range(count)]
            proto.node.append(helper.make_node(node.op, [*map(name, node.inputs)], results[id(node)], **attributes))
    for value, output in zip(graph.outputs, outputs, strict=True):
        proto.node.append(helper.make_node("Identity", [name(value)], [output]))
        proto.output.append(helper.make_tensor_value_info(output, element_type(value.dtype), value.shape))
    proto.input.extend(helper.make_tensor_value_info(name(x), element_type(x.dtype), x.shape) for x in graph.inputs)
    proto.name = next(numbers)
