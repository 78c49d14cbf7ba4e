import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import scale

from fbp_jax.maths import expansion, heads, ridge
from fbp_jax.maths.calibration import conformal_ends
from fbp_jax.parts.label_targets import nearest_others


@pytest.mark.parametrize(("count", "width", "units"), [(40, 6, 40), (40, 6, 3), (25, 60, 25), (25, 60, 8)])
def test_held_out_predictions_equal_refitting_without_the_unit(count, width, units, monkeypatch):
    monkeypatch.setattr(ridge, "_BLOCK", 16)
    rng = np.random.default_rng(count + units)
    features = rng.normal(3, 2, (count + 5, width)).astype(np.float16)
    rows, unit, weight = np.arange(5, count + 5), rng.permutation(count) % units, rng.uniform(0.5, 1.5, count)
    targets, weight = features[rows, :2] + rng.normal(size=(count, 2)), weight / weight.mean()
    solver = ridge.Ridge(lambda some: features[rows[some]].astype(np.float32), weight, unit)
    found = solver.fit(targets, np.array([0.3]))

    x = features[rows].astype(float)
    penalty = 0.3 * np.average((x - np.average(x, 0, weight)) ** 2, 0, weight).sum()
    whole = Ridge(penalty).fit(x, targets, weight).predict(x)
    assert_allclose((x - solver.centre) @ found.weights + found.offset, whole, atol=2e-3)
    for number in range(units):
        out = unit == number
        refitted = Ridge(penalty).fit(x[~out], targets[~out], weight[~out])
        pull = np.average(targets, 0, weight) - np.average(targets[~out], 0, weight[~out])
        assert_allclose(found.held_out[out], refitted.predict(x[out]) + pull, atol=2e-3)


def test_noise_cannot_be_predicted():
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=(200, 500)), rng.normal(size=(200, 1))
    held_out = ridge.Ridge(features.__getitem__, np.ones(200), np.arange(200)).fit(targets).held_out
    assert np.mean((held_out - targets) ** 2) > 0.97 * targets.var()


def test_the_ridge_and_its_head_find_nothing_in_random_ratings_of_a_few_subjects():
    rng, unit, correlations, covered = np.random.default_rng(0), np.repeat(range(16), 15), [], []
    for _ in range(12):
        features = (rng.normal(size=(16, 300))[unit] + 0.3 * rng.normal(size=(240, 300))).astype(np.float32)
        scores, ones = rng.normal(size=(16, 1))[unit], np.ones(240)
        held_out = ridge.Ridge(features.__getitem__, ones, unit).fit(scores).held_out
        predicted = heads.cross_fit(heads.LINEAR, np.c_[ones, 4 * held_out, held_out**2], scores, ones, unit)[1]
        correlations.append(np.corrcoef(predicted[:, 0], scores[:, 0])[0, 1])
        covered.append(np.diff(stats.norm.cdf(conformal_ends((scores - predicted)[:, 0], unit))))
    assert np.mean(correlations) < 0.3 and np.mean(covered) > 0.75


def test_the_products_are_a_polynomial_kernel_on_the_leading_components():
    rng = np.random.default_rng(0)
    features = (rng.normal(size=(400, 4)) @ rng.normal(size=(4, 30)) + rng.normal(5, 1, (400, 30))).astype(np.float32)
    variables, factor = expansion.fit(features, np.arange(400), 4)
    inputs = expansion.expand(variables, features)
    along = PCA(4).fit_transform(scale(features.astype(float)) / 30**0.5)
    products = (inputs * factor)[:, 30:]
    assert_allclose(products @ products.T, 0.3 * (along @ along.T) ** 2, rtol=1e-2, atol=1e-3)
    assert_allclose(expansion.expand(variables, jnp.asarray(features)), inputs, atol=1e-5)


@pytest.mark.parametrize(("count", "components"), [(39, 0), (100, 2), (2561, 64)])
def test_the_components_grow_with_the_set(count, components):
    features = np.random.default_rng(0).normal(size=(count, 80)).astype(np.float32)
    variables, factor = expansion.fit(features, np.arange(count), 64)
    assert expansion.expand(variables, features).shape[1] == len(factor) == 80 + components * (components + 1) // 2


def test_the_head_is_a_logistic_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 3))
    labels = (x + rng.normal(size=x.shape)).argmax(1)
    weights = heads.SOFTMAX.fit(np.column_stack([np.ones(300), x]), np.eye(3)[labels], np.ones(300), np.r_[0, 1, 1, 1])
    assert_allclose(weights[1:].T, LogisticRegression(tol=1e-8).fit(x, labels).coef_, atol=5e-3)


def test_a_heads_held_out_outputs_have_not_seen_their_labels():
    rng = np.random.default_rng(0)
    inputs, labels = np.column_stack([np.ones(100), rng.normal(size=(100, 50))]), np.arange(100) % 7
    weights, held_out = heads.cross_fit(heads.SOFTMAX, inputs, np.eye(7)[labels], np.ones(100), np.arange(100))
    assert np.mean(held_out.argmax(1) == labels) < 0.25 < np.mean((inputs @ weights).argmax(1) == labels)


def test_neighbours_never_include_the_image_itself():
    points = np.random.default_rng(0).normal(size=(300, 8))
    expected = NearestNeighbors(n_neighbors=10).fit(points).kneighbors(return_distance=False)
    assert_array_equal(np.sort(nearest_others(points, 10)), np.sort(expected))
