import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fbp_jax.maths.diffusion import Schedule, ancestral, antithetic_timesteps, ddim, label_log_probs

SCHEDULE = Schedule()
KEY = jax.random.key(0)


def problem(seed):
    rng = np.random.default_rng(seed)
    clean = jnp.eye(5)[rng.integers(5, size=(6, 1))]
    return clean, jnp.asarray(rng.dirichlet(np.ones(5), (6, 1))), jnp.asarray(rng.normal(size=(6, 3, 5)))


def oracle(clean, mean):
    def predict(noisy, t):
        a, s = SCHEDULE.levels(t)
        return (noisy - a * clean - (1 - a) * mean) / s

    return predict


def test_schedule_has_the_specified_values():
    assert_allclose(SCHEDULE.alpha_bars[[0, 499, 999]], [0.9999, 0.0785872, 4.03583e-5], rtol=2e-6)
    assert_allclose(1 / SCHEDULE.levels(999)[0], 157.4, atol=0.05)
    posterior = SCHEDULE.posterior(np.arange(1000)[::-1])[::-1]
    assert_allclose(posterior[499], [0.00307007, 0.99410667, 0.00282326, 0.01003136], atol=1e-8)
    assert_allclose(posterior[0], [1, 0, 0, 0], atol=1e-12)


def test_grid():
    assert_array_equal(SCHEDULE.grid(10), range(999, -1, -111))
    assert_array_equal(SCHEDULE.grid(1), [999])


@pytest.mark.parametrize("t", [0, 137, 999])
def test_forward_process_and_its_inverse(t):
    clean, mean, noise = problem(t)
    a = SCHEDULE.alpha_bars[t] ** 0.5
    noisy = SCHEDULE.add_noise(clean, mean, noise, t)
    assert_allclose(noisy, a * clean + (1 - a) * mean + (1 - a**2) ** 0.5 * noise, atol=1e-6)
    assert_allclose(SCHEDULE.remove_noise(noisy, mean, noise, t) - clean, 0, atol=1e-4)


@pytest.mark.parametrize("steps", [1, 2, 10])
def test_ddim_with_an_oracle_finds_the_label_from_any_start(steps):
    clean, mean, start = problem(steps)
    assert_allclose(ddim(SCHEDULE, oracle(clean, mean), mean, start, steps) - clean, 0, atol=2e-4)


def ideal_for(chances):
    """The best denoiser for a one-hot label with these chances, which are also its prior."""

    def ideal(noisy, t):
        a, s = SCHEDULE.levels(t)
        posterior = jax.nn.softmax(np.log(chances) + a * (noisy - (1 - a) * chances) / s**2)
        return oracle(posterior, chances)(noisy, t)

    return ideal


@pytest.mark.parametrize("steps", [5, 10, 40])
def test_ddim_with_the_ideal_denoiser_ends_on_the_likeliest_class(steps):
    chances = np.random.default_rng(steps).dirichlet(np.ones(5), 500).astype(np.float32)
    chances = chances[np.diff(np.sort(chances))[:, -1] > 0.02]
    ended = ddim(SCHEDULE, ideal_for(chances), chances, chances, steps)
    assert_allclose(ended, np.eye(5)[chances.argmax(1)], atol=1e-3)


@pytest.mark.parametrize(("stride", "tolerance"), [(1, 1e-5), (7, 1e-5), (20, 1e-5), (5000, 2e-4)])
def test_ancestral_with_an_oracle_finds_the_label_from_any_start(stride, tolerance):
    """The longest stride leaves only the last timestep, where rounding errors are multiplied by 157."""
    clean, mean, start = problem(1)
    assert_allclose(ancestral(SCHEDULE, oracle(clean, mean), mean, start, KEY, stride) - clean, 0, atol=tolerance)


@pytest.mark.parametrize("stride", [1, 20])
def test_ancestral_with_the_ideal_denoiser_draws_each_class_at_its_chance(stride):
    chances = np.array([[[0.05, 0.25, 0.6, 0.1]], [[0.8, 0.2, 1e-9, 1e-9]]], np.float32)
    start = chances + jax.random.normal(KEY, (1, 6000, 4))
    drawn = ancestral(SCHEDULE, ideal_for(chances), chances, start, jax.random.key(1), stride)
    assert_allclose(drawn.mean(1, keepdims=True), chances, atol=0.04)


def test_ddim_that_predicts_no_noise_returns_the_prior():
    mean = problem(2)[1]
    assert_allclose(ddim(SCHEDULE, lambda noisy, t: 0 * noisy, mean, mean, 10), mean, atol=1e-6)


def test_samplers_on_a_unit_gaussian():
    def ideal(noisy, t):
        return SCHEDULE.levels(t)[1] * noisy

    start = jax.random.normal(KEY, (1, 2000, 2))
    assert_allclose(ancestral(SCHEDULE, ideal, jnp.zeros(2), start, jax.random.key(1)).std(), 1, atol=0.04)
    assert_allclose(ddim(SCHEDULE, ideal, jnp.zeros(2), start, 20), start * SCHEDULE.ddim_shrinkage(20), atol=1e-3)


@pytest.mark.parametrize(("classes", "top"), [(2, 0.731059), (3, 0.576117), (5, 0.404610)])
def test_a_perfect_one_hot_is_flat(classes, top):
    assert_allclose(jnp.exp(label_log_probs(jnp.eye(classes)[0]))[0], top, atol=1e-6)


def test_the_coordinate_nearest_to_one_wins():
    assert label_log_probs(jnp.array([0.9, 1.6, 0])).argmax() == 0


def test_sixteen_timesteps_are_nine_draws_and_seven_mirrors():
    t = antithetic_timesteps(KEY, 16, 1000)
    assert_array_equal(t[9:], 999 - t[:7])
