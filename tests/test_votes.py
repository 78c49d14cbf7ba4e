"""The model of the votes, on planted crowds and against a dense Gaussian solution."""

import dataclasses

import numpy as np
import pytest
from support import labelled

from fbp_jax.core.dataset import Ratings
from fbp_jax.maths import consensus, panel, raters
from fbp_jax.maths.calibration import Z
from fbp_jax.maths.votes import vote_table, weigh

ERROR = 0.16  # the variance of the values around the prediction


def crowd(seed, images=1000, people=50, each=4, careless=0):
    """Votes from raters with their own offsets and noise, the images' values, and a prediction of those."""
    rng = np.random.default_rng(seed)
    predicted = rng.normal(3, 0.7, images)
    values = predicted + rng.normal(0, ERROR**0.5, images)
    offsets, noises = rng.normal(0, 0.6, people), rng.choice([0.4, 0.9], people)
    offsets -= offsets[careless:].mean()
    image, rater = np.repeat(np.arange(images), each), rng.random((images, people)).argsort(1)[:, :each].ravel()
    votes = values[image] + offsets[rater] + noises[rater] * rng.normal(size=len(image))
    votes = np.where(rater < careless, np.where(rater % 2, 5, rng.integers(1, 6, len(image))), votes)
    ratings = Ratings(image, rater.astype(str).astype(object), votes)
    data = labelled(np.zeros(images), scores=np.bincount(image, votes) / each, ratings=ratings)
    return data, values, predicted, offsets, noises


def posterior(table, predicted):
    found = weigh(table, predicted, ERROR)
    columns = np.broadcast_arrays(predicted, found.error, found.mean, found.variance)
    mean, variance = consensus.combine(*(column[:, None] for column in columns), np.ones((1, 1)))
    return mean[:, 0], variance[:, 0] + found.shared, found


@pytest.mark.parametrize("seed", range(3))
def test_it_comes_near_the_dense_solution_that_knows_every_variance(seed):
    data, values, predicted, _, noises = crowd(seed)
    image, rater, votes = data.ratings.image, data.ratings.rater.astype(int), data.ratings.value
    design = np.hstack([np.eye(len(data))[image], np.eye(len(noises))[rater]]) / noises[rater, None]
    prior = np.diag(np.r_[np.full(len(data), 1 / ERROR), np.full(len(noises), 1 / 0.36)])
    solution = np.linalg.solve(prior + design.T @ design, design.T @ ((votes - predicted[image]) / noises[rater]))
    dense = predicted + solution[: len(data)]
    mean, variance, _ = posterior(vote_table(data), predicted)
    assert np.square(mean - dense).mean() < 0.2 * np.square(dense - values).mean()
    assert np.square(mean - values).mean() < 0.5 * np.square(data.scores - values).mean()
    assert 0.84 < (np.abs(mean - values) < Z * np.sqrt(variance)).mean() < 0.97


@pytest.mark.parametrize("seed", range(3))
def test_careless_raters_are_named_and_discounted(seed):
    data, values, predicted, _, noises = crowd(seed, careless=10)
    table = vote_table(data)
    mean, _, found = posterior(table, predicted)
    rows = raters.with_weights(raters.compare_raters(data.ratings, data.scale, predicted), table.names, found.raters)
    notes, weights = zip(*((r["note"], r["weight"]) for r in sorted(rows, key=lambda r: int(r["rater"]))), strict=True)
    assert set(notes[1:10:2]) == {"one answer"} and not any(notes[10:])
    steady, noisy = (np.median(np.array(weights[10:])[noises[10:] == noise]) for noise in (0.4, 0.9))
    assert np.median(weights[:10]) < 0.2 * noisy < 0.1 * steady
    unnamed = posterior(vote_table(data, raters=False), predicted)[0]
    assert np.square(mean - values).mean() < 0.7 * np.square(unnamed - values).mean()


def test_margins_hold_for_raters_with_four_votes():
    data, _, predicted, offsets, _ = crowd(0, images=400, people=1000, each=10)
    rows = raters.compare_raters(data.ratings, data.scale, predicted)
    held = [abs(row["bias"] - offsets[int(row["rater"])]) < row["bias_margin"] for row in rows if row["votes"] <= 4]
    assert len(held) > 400 and np.mean(held) > 0.91


def test_names_that_mean_nothing_cost_little():
    data, values, predicted, *_ = crowd(0)
    shuffled = dataclasses.replace(data.ratings, rater=np.random.default_rng(1).permutation(data.ratings.rater))
    named = posterior(vote_table(dataclasses.replace(data, ratings=shuffled)), predicted)[0]
    unnamed = posterior(vote_table(data, raters=False), predicted)[0]
    assert np.square(named - values).mean() < 1.1 * np.square(unnamed - values).mean()


@pytest.mark.parametrize(("correlation", "most"), [(0.9, 0.75), (0, 1.05)])
def test_traits_share_strength_as_far_as_they_are_related(correlation, most):
    rng, shape = np.random.default_rng(0), (2000, 8)
    errors = correlation**0.5 * rng.normal(size=(2000, 1)) + (1 - correlation) ** 0.5 * rng.normal(size=shape)
    predicted, noisy = rng.normal(size=shape), errors + 2**0.5 * rng.normal(size=shape)
    found = consensus.combine(predicted, np.ones(shape), predicted + noisy, np.full(shape, 2.0), np.eye(8))
    assert np.square(found.mean - predicted - errors).mean() < most * np.square(noisy / 3 - errors).mean()


def test_traits_fitted_together_find_nothing_in_noise():
    rng, rows = np.random.default_rng(0), np.arange(600)
    shared = rng.integers(3, size=600)
    traits = [(labelled(shared + rng.integers(3, size=600)), rows) for _ in range(4)]
    fits = panel.fit(rng.normal(size=(600, 40)), rows, traits, panel.Settings(4, False, True, False))
    for fit, (data, _) in zip(fits, traits, strict=True):
        assert np.square(fit.held_out[:, -1] - data.scores).mean() > 0.96 * data.scores.var()
