"""The image networks and their layers, against worked values and plain references."""

import math
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fbp_jax.models import layers, mobilevit, ops, vit
from fbp_jax.models.backbones import BACKBONES, Backbone
from fbp_jax.models.classifiers import Classifier
from fbp_jax.models.resnet import ResNet
from fbp_jax.models.weights import variable_shapes

KEY = jax.random.key(0)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def random_variables(module, images):
    """Variables filled by NumPy, since compiling the initialisers takes longer than most tests."""
    shapes = jax.eval_shape(lambda: module.init(KEY, images, False))
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: (0.1 * rng.standard_normal(x.shape) + (x.ndim == 1)).astype(x.dtype), shapes)


def parameters(backbone, prefix=""):
    shapes = variable_shapes(backbone).items()
    return sum(math.prod(shape) for path, shape in shapes if path[0] == "params" and path[1].startswith(prefix))


def value_and_gradients(function, *arguments):
    @jax.jit
    def run(*arguments):
        with jax.default_matmul_precision("highest"):
            value, backward = jax.vjp(function, *arguments)
            return value, backward(normal(value.size).reshape(value.shape))

    return run(*arguments)


def assert_trees_close(actual, expected, tolerance):
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert_allclose(a, b, atol=tolerance * np.abs(b).max(), rtol=0)


def test_parameter_counts():
    parts = {"stem": 464, "final_conv": 37_632}
    parts |= {f"stages_{i}": count for i, count in enumerate([3_968, 54_048, 297_152, 699_152, 840_432])}
    assert {part: parameters("mobilevit_xs", part) for part in parts} == parts
    assert parameters("mobilevit_xs") == 1_932_848 == 2_317_848 - 385 * 1000
    assert parameters("resnet18") == 11_176_512 == 11_689_512 - 513 * 1000
    assert parameters("swin_tiny") == 27_519_354 == 28_288_354 - 769 * 1000
    assert parameters("dinov2_small") == 22_056_576 - 384  # We have no mask token.
    assert variable_shapes("lenet")["params", "fc1", "kernel"] == (576, 200)


@pytest.mark.parametrize(
    ("name", "small", "size", "expected"),
    [
        ("mobilevit_xs", False, (224, 33), (7, 2, 384)),
        ("resnet18", False, (224, 33), (7, 2, 512)),
        ("dinov2_base", False, (224, 36), (16, 3, 768)),
        ("swin_tiny", True, (48, 13), (6, 2, 32)),
        ("lenet", False, (224, 33), (1, 1, 90)),
        ("mobilevit_xs", True, (48, 37), (6, 5, 64)),
        ("resnet18", True, (48, 37), (6, 5, 32)),
        ("dinov2_small", True, (48, 32), (3, 2, 48)),
        ("siglip2_base", False, (224, 41), (14, 3, 768)),
    ],
)
def test_any_size_in_bfloat16_gives_float32(name, small, size, expected):
    module = BACKBONES[name].build(small=small, dtype=jnp.bfloat16)
    features, variables = jax.eval_shape(lambda: module.init_with_output(KEY, jnp.zeros((2, *size, 3)), True))
    assert features.shape == (2, *expected) and module.width == expected[-1]
    assert {leaf.dtype for leaf in jax.tree.leaves((features, variables))} == {np.dtype("float32")}


def test_a_plain_module_keeps_its_variables_names_inside_another_network():
    def shapes(module):
        return jax.eval_shape(lambda: module.init(KEY, jnp.zeros((2, 32, 32, 3)), True))

    plain = partial(ResNet, widths=(8,), blocks=1)
    inside = shapes(Classifier(Backbone(plain).build(), 5))
    assert {collection: tree["backbone"] for collection, tree in inside.items()} == shapes(plain())


def test_a_plain_modules_features_are_its_mean_and_four_bands_of_its_middle():
    class Red(nn.Module):
        dtype: jnp.dtype

        def __call__(self, images, train):
            return images[..., :1]

    red = np.array([[9, 1, 3, 9], [9, 5, 7, 9]], np.float32)
    images = red[None, :, :, None].repeat(3, axis=3)
    pooled = jax.jit(partial(Backbone(Red).build().apply, method="pooled_features"))({}, images)
    assert_allclose(pooled[0] * np.sqrt(np.mean(red**2)), [6.5, 2, 2, 6, 6], rtol=1e-5)


def test_resize_ramps():
    up = mobilevit.resize(np.arange(7.0).reshape(1, 7, 1, 1), 8, 1)
    down = mobilevit.resize(np.arange(8.0).reshape(1, 1, 8, 1), 1, 7)
    assert_allclose(up.ravel(), [0, 0.8125, 1.6875, 2.5625, 3.4375, 4.3125, 5.1875, 6], atol=1e-5)
    assert_allclose(down.ravel(), [0.071429, 1.214286, 2.357143, 3.5, 4.642857, 5.785714, 6.928571], atol=1e-5)


def test_unfold_order():
    sequences = mobilevit.unfold(np.arange(16).reshape(1, 4, 4, 1))[..., 0]
    assert sequences.tolist() == [[0, 2, 8, 10], [1, 3, 9, 11], [4, 6, 12, 14], [5, 7, 13, 15]]
    x = normal(3, 4, 6, 2)
    assert_array_equal(mobilevit.fold(mobilevit.unfold(x), 4), x)


def test_bicubic_matrix():
    matrix = vit.bicubic_matrix(37, 16)
    assert_allclose(matrix[0, :4], [0.326126, 0.784904, -0.111031, 0], atol=1e-6)
    assert_allclose(matrix.sum(axis=1), 1, atol=1e-6)
    assert_array_equal(vit.bicubic_matrix(5, 5), np.eye(5))


@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "padding"),
    [
        ((2, 7, 12, 5), (3, 3, 1, 5), 1, 1),
        ((2, 8, 11, 5), (3, 3, 1, 5), 2, 1),
        ((2, 8, 7, 5), (1, 1, 5, 3), 2, 0),
        ((2, 4, 3, 128), (3, 3, 128, 3), 1, 1),
        ((2, 7, 8, 128), (3, 3, 128, 3), 2, 1),
        ((2, 7, 9, 128), (3, 3, 128, 130), 1, 1),
        ((2, 21, 22, 64), (3, 3, 64, 65), 1, 1),
        ((2, 12, 9, 3), (7, 7, 3, 4), 2, 3),
        ((2, 6, 7, 3), (3, 3, 3, 4), 1, 0),
    ],
    ids=[
        "depthwise",
        "depthwise strided",
        "pointwise",
        "small",
        "strided",
        "winograd",
        "winograd by image",
        "stem",
        "unpadded",
    ],
)
def test_convolutions_and_their_gradients_match_lax(shape, kernel, stride, padding):
    def plain(x, kernel):
        return jax.lax.conv_general_dilated(
            x,
            kernel,
            (stride, stride),
            [(padding, padding)] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=shape[-1] // kernel.shape[2],
        )

    arguments = normal(*shape), normal(*kernel)
    ours = value_and_gradients(lambda x, kernel: ops.convolve(x, kernel, stride, padding, jnp.float32), *arguments)
    assert_trees_close(ours, value_and_gradients(plain, *arguments), 2e-5)


def test_max_pool_and_its_gradient_match_lax_with_ties():
    x = normal(2, 8, 7, 3).round() - 5
    ours = value_and_gradients(lambda x: ops.max_pool(x, 3, 2, 1), x)
    plain = value_and_gradients(lambda x: nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1))), x)
    assert_trees_close(ours, plain, 1e-6)


def test_attention_and_its_gradient_match_flax():
    def plain(*arrays):
        return nn.dot_product_attention(*(x.reshape(2, 5, 3, 4) for x in arrays)).reshape(2, 5, 12)

    arguments = 3 * normal(3, 2, 5, 12)
    ours = value_and_gradients(lambda *arrays: ops.attend(*arrays, 3, jnp.float32), *arguments)
    assert_trees_close(ours, value_and_gradients(plain, *arguments), 1e-5)


@pytest.mark.parametrize(("shape", "train"), [((16, 6), True), ((2, 3, 4, 6), True), ((1, 6), False)])
def test_batch_norm_matches_flax(shape, train):
    def results(module):
        def apply(params, x):
            return module.apply({"params": params, "batch_stats": stats}, x, mutable="batch_stats")

        return value_and_gradients(lambda *both: apply(*both)[0], params, x), jax.jit(apply)(params, x)[1]

    scale, bias, mean, spread = normal(4, 6)
    params, stats, x = {"scale": scale, "bias": bias}, {"mean": mean, "var": spread**2}, normal(*shape) + 2
    flax_own = nn.BatchNorm(not train, momentum=0.9, epsilon=1e-5)
    assert_trees_close(results(layers.BatchNorm(train)), results(flax_own), 2e-5)


def test_initialisers_are_pytorchs():
    dense = jax.jit(layers.Dense(500).init)(KEY, np.zeros((1, 100)))["params"]
    for values in dense.values():
        assert 0.098 < np.abs(values).max() <= 0.1
        assert np.std(values) == pytest.approx(0.1 / math.sqrt(3), rel=0.1)
    resnet = BACKBONES["resnet18"].build(small=True)
    block = jax.jit(lambda: resnet.init(KEY, jnp.ones((2, 32, 32, 3)), True)["params"]["layer2_0"])()
    assert np.std(block["conv1"]["kernel"]) == pytest.approx(math.sqrt(2 / (9 * 32)), rel=0.05)
    assert_array_equal(block["bn2"]["scale"], 1)


@pytest.mark.parametrize("name", ["mobilevit_xs", "resnet18"])
def test_accelerator_forms_agree_with_the_cpus(name, monkeypatch):
    images = normal(2, 40, 32, 3)
    variables = random_variables(BACKBONES[name].build(small=True), images)

    def features(dtype):
        module = BACKBONES[name].build(small=True, dtype=dtype)
        return jax.jit(lambda variables: module.apply(variables, images, True, mutable="batch_stats"))(variables)

    expected = features(jnp.float32)
    monkeypatch.setattr(ops, "on_cpu", lambda: False)
    assert_trees_close(features(jnp.bfloat16), expected, 0.06)


def test_lenet_sees_only_grey_and_no_fine_detail():
    module = BACKBONES["lenet"].build()
    stripes = np.broadcast_to(np.arange(224)[:, None] % 2, (224, 224, 3))
    flat = np.ones((224, 224, 3))
    images = np.stack([flat * [1, 0, 0], flat * 0.299, stripes, flat * 0.5]).astype(np.float32)
    red, its_grey, striped, their_mean = jax.jit(module.apply, static_argnums=2)(
        random_variables(module, images), images, False
    )
    assert_allclose(red, its_grey, atol=1e-4)
    assert np.abs(striped - their_mean).max() < 0.05 * np.abs(its_grey - their_mean).max()
