"""Networks as ONNX graphs, and their rounding to 8 bits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fbp_jax.core.errors import FbpError
from fbp_jax.models import ops
from fbp_jax.models.backbones import BACKBONES
from fbp_jax.models.network import MapPooling
from fbp_jax.models.resnet import ResNet
from fbp_jax.runs.export.graph import evaluate, for_batches, to_model
from fbp_jax.runs.export.layers import lower
from fbp_jax.runs.export.pictures import drawn_pictures
from fbp_jax.runs.export.quantising import quantise
from fbp_jax.runs.export.rounding import round_weights
from fbp_jax.runs.export.tracing import trace


def traced(function, inputs):
    return trace(lambda x: [function(x)], jax.ShapeDtypeStruct(inputs.shape[1:], inputs.dtype))


def results(graph, inputs):
    return evaluate(to_model(for_batches(lower(graph))).SerializeToString(), inputs)[0]


def error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize(
    ("name", "integer_op"),
    [("resnet", "QuantizeLinear"), ("dinov2_small", "MatMulInteger"), ("swin_tiny", None), ("lenet", None)],
)
def test_a_backbones_features(name, integer_op):
    network = MapPooling(ResNet((16, 128), 1)) if name == "resnet" else BACKBONES[name].build(small=True)
    images, rng = drawn_pictures(3, 40, seed=1), np.random.default_rng(0)

    def draw(path, leaf):
        spread = np.prod(leaf.shape[:-1]) ** -0.5 if path[-1].key == "kernel" else 0.1
        return rng.normal(path[-1].key in ("scale", "var"), spread, leaf.shape).astype(np.float32)

    variables = jax.tree.map_with_path(
        draw, jax.eval_shape(lambda: network.init(jax.random.key(0), images / 255, False))
    )

    def features(images):
        return network.apply(variables, images / 255, method="pooled_features")

    graph, wanted = traced(lambda image: features(image[None])[0], images), jax.jit(features)(images)
    assert error(results(graph, images), wanted) < 1e-4
    small = quantise(graph, drawn_pictures(4, 40, seed=0))
    assert integer_op is None or integer_op in {node.op for node in small.nodes()}
    assert error(results(small, images), wanted) < 0.06


def test_a_huge_token_does_not_drown_the_others():
    rng = np.random.default_rng(0)
    tokens, kernel = rng.normal(size=(8, 50, 128)).astype(np.float32), rng.normal(size=(128, 64)).astype(np.float32)
    tokens[4:, 0, 5] = 2000
    graph = quantise(traced(lambda x: ops.matmul(x, kernel, jnp.float32), tokens), tokens[:4])
    assert error(results(graph, tokens[4:])[:, 1:], tokens[4:, 1:] @ kernel) < 0.04


def test_rounded_weights_make_up_for_each_other_and_cannot_overflow_16_bits():
    rng = np.random.default_rng(0)
    kernel, inputs = rng.normal(size=(150, 400)), rng.normal(size=(500, 10)) @ rng.normal(size=(10, 150))
    whole, steps = round_weights(kernel, inputs)
    assert 255 * np.abs(whole[::2].astype(int) + whole[1::2]).max() < 2**15
    ours, plain = (error(inputs @ (each * steps), inputs @ kernel) for each in (whole, np.round(kernel / steps)))
    assert ours < plain / 2


def test_interpolation_is_jaxs():
    x, knots, heights = np.linspace(-1, 5, 14, dtype=np.float32).reshape(2, 7), np.r_[0.0, 1, 3], np.r_[2.0, -1, 4]
    found = results(traced(lambda x: jnp.interp(x, knots, heights), x), x)
    np.testing.assert_allclose(found, np.interp(x, knots, heights), atol=1e-5)


def test_an_operation_without_a_rule_is_named():
    with pytest.raises(FbpError, match="JAX's sort"):
        traced(jnp.sort, np.zeros((1, 5), np.float32))
