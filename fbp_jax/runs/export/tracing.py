"""A JAX function as a `Graph`. Whatever does not depend on the input is worked out now, and becomes a constant."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from fbp_jax.core.errors import FbpError
from fbp_jax.models import ops
from fbp_jax.runs.export.graph import Graph, Node, Value, op, scan
from fbp_jax.runs.export.primitives import RULES, reshape

# Stands for a whole operation of a network, which `layers.py` turns into ONNX's operators.
_LAYER = core.Primitive("layer")
_LAYER.def_abstract_eval(lambda *arrays, call, **_: jax.make_jaxpr(call)(*arrays).out_avals[0])
_LAYER.def_impl(lambda *arrays, call, **_: call(*arrays))


def trace(function: Callable[[jax.Array], Sequence[jax.Array]], argument: jax.ShapeDtypeStruct) -> Graph:
    with ops.intercepting(_whole), nn.intercept_methods(_whole_layer_norm):
        program = jax.make_jaxpr(function)(argument)
    inputs = [Node("input", shape=argument.shape, dtype=argument.dtype)]
    return _checked(Graph(inputs, _follow(program, inputs)))


def _whole(operation: Callable[..., jax.Array], *arguments: Any, **options: Any) -> jax.Array:
    given = inspect.signature(operation).bind(*arguments, **options).arguments
    arrays = {name: value for name, value in given.items() if isinstance(value, jax.Array | np.ndarray)}
    settings, names = {name: value for name, value in given.items() if name not in arrays}, [*arrays]

    def call(*values: jax.Array) -> jax.Array:
        with ops.intercepting(lambda inner, *arguments, **options: inner(*arguments, **options)):
            return operation(**dict(zip(names, values, strict=True)), **settings)

    return _LAYER.bind(*arrays.values(), call=call, name=operation.__name__, settings=tuple(settings.items()))


def _whole_layer_norm(method: Callable, arguments: tuple, options: dict, context: nn.module.InterceptorContext) -> Any:
    norm = context.module
    if type(norm) is not nn.LayerNorm or context.method_name != "__call__" or options:
        return method(*arguments, **options)
    parameters = norm.variables.get("params", {})
    if len(parameters) < 2 or (norm.reduction_axes, norm.feature_axes) != (-1, -1):
        return method(*arguments)

    def layer_norm(x: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float) -> jax.Array:
        return jax.nn.standardize(x, epsilon=epsilon) * scale + bias

    return _whole(layer_norm, *arguments, parameters["scale"], parameters["bias"], norm.epsilon)


def _checked(graph: Graph) -> Graph:
    """A primitive without a rule is no obstacle unless an output needs it."""
    for node in graph.nodes():
        if node.op == "unknown":
            raise FbpError(
                f"This model cannot be written as ONNX, since it uses JAX's {node.attributes['name']}. "
                "Export it to a folder instead."
            )
    return graph


def _follow(program: Any, arguments: Sequence[Value]) -> list[Value]:
    """The results of a jaxpr, open or closed."""
    jaxpr, constants = getattr(program, "jaxpr", program), [*map(np.asarray, getattr(program, "consts", ()))]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(atom: Any) -> Value:
        return np.asarray(atom.val, atom.aval.dtype) if hasattr(atom, "val") else values[atom]  # a literal or a name

    for equation in jaxpr.eqns:
        for variable, result in zip(equation.outvars, _apply(equation, [*map(read, equation.invars)]), strict=True):
            if isinstance(result, Node) and (result.shape, result.dtype) != (variable.aval.shape, variable.aval.dtype):
                result = replace(result, shape=variable.aval.shape, dtype=variable.aval.dtype)
            values[variable] = result
    return [*map(read, jaxpr.outvars)]


def _apply(equation: Any, inputs: list[Any]) -> Sequence[Any]:
    primitive, parameters = equation.primitive, equation.params
    if primitive.name == "scan":
        return _scan(equation, inputs)
    if parameters.get("name") == "_interp":
        shapes = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs[:3])
        return _follow(jax.make_jaxpr(_interpolate)(*shapes), inputs[:3])
    if inner := parameters.get("jaxpr") or parameters.get("call_jaxpr"):  # jit, checkpoint, or a custom derivative
        return _follow(inner, inputs)
    if not any(isinstance(value, Node) for value in inputs):
        found = primitive.bind(*inputs, **parameters)
        found = found if primitive.multiple_results else [found]
        return [x if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else np.asarray(x) for x in found]
    if primitive is _LAYER:
        bias = [np.zeros(inputs[1].shape[-1], np.float32)] if parameters["name"] in ("matmul", "convolve") else []
        return [Node(parameters["name"], (*inputs, *bias), dict(parameters["settings"]))]
    if primitive.name not in RULES:
        return [op("unknown", name=primitive.name) for _ in equation.outvars]
    found = RULES[primitive.name](*inputs, **parameters, result=equation.outvars[0].aval.shape)
    return found if primitive.multiple_results else [found]


def _interpolate(x: jax.Array, knots: jax.Array, heights: jax.Array) -> jax.Array:
    """`jnp.interp` as a sum of ramps, without its search."""
    if len(knots) == 1:
        return jnp.full_like(x, heights[0])
    passed = (x[..., None] - knots[:-1]) / jnp.maximum(jnp.diff(knots), 1e-30)
    return heights[0] + passed.clip(0, 1) @ jnp.diff(heights)


def _scan(equation: Any, inputs: list[Value]) -> list[Value]:
    # The inputs are fixed, carried or scanned, in that order. Shapes tell them apart in every version of JAX.
    program = equation.params["jaxpr"]
    body = getattr(program, "jaxpr", program)
    whole, carried = (
        sum(outer.aval.shape == inner.aval.shape for outer, inner in zip(*sides, strict=True))
        for sides in ((equation.invars, body.invars), (equation.outvars, body.outvars))
    )
    fixed, start, scanned = inputs[: whole - carried], inputs[whole - carried : whole], inputs[whole:]
    if equation.params["length"] == 1:
        found = _follow(program, [*fixed, *start, *(reshape(x, x.shape[1:]) for x in scanned)])
        return [*found[:carried], *(reshape(x, (1, *x.shape)) for x in found[carried:])]
    if equation.params["reverse"]:
        return [op("unknown", name="scan in reverse") for _ in equation.outvars]
    # Constants go into the body. Computed values that the steps share are carried from one to the next, unchanged.
    arguments: list[Value] = [Node("input", shape=x.aval.shape, dtype=x.aval.dtype) for x in body.invars]
    arguments[: len(fixed)] = (new if isinstance(x, Node) else x for x, new in zip(fixed, arguments, strict=False))
    own, shared = [x for x in arguments if isinstance(x, Node)], [x for x in fixed if isinstance(x, Node)]
    step = _checked(Graph(own, [*own[: len(shared)], *_follow(program, arguments)]))
    return [*scan(step, [*shared, *start], scanned)[len(shared) :]]
