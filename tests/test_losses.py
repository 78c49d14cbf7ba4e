"""The transition matrix, the losses and the optimisers, against worked values."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import confusion_matrix

from fbp_jax.engine.optimizers import half_cosine, optimizer
from fbp_jax.maths.diffusion import Schedule, label_log_probs
from fbp_jax.maths.transition import corrected_log_probs, estimate
from fbp_jax.parts import losses
from fbp_jax.parts.interfaces import TargetBatch
from fbp_jax.parts.paper import harmonic_mean

COUNTS = np.array([[6, 4, 0], [2, 14, 4], [0, 3, 2]])
P = jnp.array([0.5, 0.3, 0.2])


def matrix(counts):
    predicted, labels = np.divmod(np.repeat(np.arange(9), counts.ravel()), 3)
    return estimate(predicted, np.eye(3)[labels]).matrix


def test_worked_example():
    assert_allclose(matrix(COUNTS), [[0.6, 0.4, 0], [0.1, 0.7, 0.2], [0, 0.6, 0.4]])
    log_q = corrected_log_probs(jnp.log(P), matrix(COUNTS))
    assert_allclose(jnp.exp(log_q), [0.33, 0.53, 0.14], atol=1e-6)
    assert_allclose(-log_q[1], 0.634878, atol=1e-6)


def test_a_class_never_predicted_keeps_the_identity_row():
    assert_allclose(P @ matrix(COUNTS * [[1], [1], [0]]), [0.33, 0.41, 0.26], atol=1e-6)


def test_the_matrix_overturns_even_a_perfect_one_hot():
    q = jnp.exp(corrected_log_probs(label_log_probs(jnp.eye(3)[0]), matrix(COUNTS)))
    assert_allclose(q, [0.366864, 0.505971, 0.127165], atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_the_matrix_is_scikit_learns_confusion_transposed(seed):
    labels, predicted = np.random.default_rng(seed).integers(4, size=(2, 200))
    expected = confusion_matrix(labels, predicted, normalize="pred").T
    assert_allclose(estimate(predicted, np.eye(4)[labels]).matrix, expected, atol=1e-7)


def test_correction_survives_underflow():
    def loss(label):
        return corrected_log_probs(label_log_probs(label), jnp.eye(3))[0]

    value, gradient = jax.value_and_grad(loss)(jnp.array([150.0, -90, 1]))
    assert np.isfinite([value, *gradient]).all()


def test_gradients_flow_through_the_harmonic_means_weights():
    value, gradients = jax.value_and_grad(harmonic_mean, (0, 1))(0.13, 1.80)
    assert_allclose([value, *gradients], [0.242487, 1.739644, 0.009074], atol=1e-6)


def test_mmd():
    assert_allclose(losses.mmd(jnp.array([[0.0, 0], [1, 0]]), jnp.array([[0.0, 1], [1, 1]])), 0.393469, atol=1e-6)


NOISE = jax.random.normal(jax.random.key(0), (2, 3))


def trial(denoiser, transition=None, weight=(0.5, 0.5), streams=()):
    mean = jnp.stack([P, P])
    draw = TargetBatch(jnp.eye(3)[:2], mean, mean, jnp.array(weight))
    transition = jnp.eye(3) if transition is None else transition
    return losses.Trial(Schedule(), draw, jnp.array([[10], [400]]), NOISE, streams, transition, 1.0, denoiser)


def test_with_the_identity_the_class_loss_is_plain_cross_entropy():
    assert_allclose(losses.harmonic_loss(trial(lambda *_: NOISE))["class_loss"], -np.log(0.576117), atol=1e-5)


def test_the_class_loss_reaches_the_denoiser():
    def class_loss(predicted):
        return losses.harmonic_loss(trial(lambda *_: predicted, matrix(COUNTS)))["class_loss"]

    assert jnp.abs(jax.grad(class_loss)(0.5 * NOISE)).sum(1).min() > 1e-4


def test_the_noise_loss_weights_its_images():
    loss = losses.noise_loss(trial(lambda *_: NOISE + jnp.array([[1.0], [3.0]]), weight=(0.75, 0.25)))
    assert_allclose(loss["loss"], 0.75 + 0.25 * 9, rtol=1e-6)


def test_diffmic_joins_each_noisy_label_to_its_own_stream():
    streams = (jnp.eye(3)[:2], jnp.eye(3)[1:])
    found = losses.mmd_loss(trial(lambda noisy, condition: condition, streams=streams))
    expected = ((NOISE - P) ** 2).mean() + 0.5 * (losses.mmd(NOISE, streams[0]) + losses.mmd(NOISE, streams[1]))
    assert_allclose(found["loss"], expected, rtol=1e-6)


def test_the_rate_warms_up_and_follows_half_a_cosine():
    rate = half_cosine(1e-4, 1000, 0.04)
    assert_allclose([rate(step) for step in (0, 20, 40, 520, 1000)], [0, 5e-5, 1e-4, 5e-5, 0], atol=1e-10)


def test_amsgrad_takes_the_maximum_before_correcting_the_bias():
    tx = optimizer("amsgrad", 1.0)
    state = tx.init(jnp.zeros(()))
    for gradient in (10.0, 0.0):
        update, state = tx.update(jnp.array(gradient), state)
    assert_allclose(update, -(0.9 / 0.19) / np.sqrt(0.1 / 0.001999), rtol=1e-4)


@pytest.mark.parametrize("size", [0.0, 0.1, 30.0])
def test_clipping_matches_optax(size):
    gradient = {"a": size * jnp.array([1.0, -2.0]), "b": size * jnp.ones((2, 2))}
    ours, theirs = optimizer("adam", 1.0, clip_norm=1.5), optax.chain(optax.clip_by_global_norm(1.5), optax.adam(1.0))
    states = [tx.update(gradient, tx.init(gradient))[1] for tx in (ours, theirs)]
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-5), *(optax.tree.get(state, "mu") for state in states))


def test_the_mean_diagonal_leaves_out_classes_that_were_never_predicted():
    assert estimate(np.array([0, 0, 1, 1]), np.eye(3)[[0, 2, 1, 2]]).mean_diagonal == 0.5
