from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics as reference
from support import labelled

from fbp_jax.maths import metrics, resampling
from fbp_jax.maths.calibration import conformal_ends
from fbp_jax.parts.interfaces import CalibrationSet, PriorOutput, Samples, Unseen
from fbp_jax.parts.label_targets import sample_statistics
from fbp_jax.parts.readouts import LabelReadout


@pytest.mark.parametrize(("classes", "seed"), [(2, 0), (5, 1), (5, 2), (11, 3)])
def test_class_figures_match_scikit_learn(classes, seed):
    rng = np.random.default_rng(seed)
    labels, predicted = (rng.choice(classes, 60, p=rng.dirichlet(np.ones(classes))) for _ in range(2))
    options = {"zero_division": 0, "labels": np.unique(labels)}
    expected = {
        "accuracy": reference.accuracy_score(labels, predicted),
        "precision": reference.precision_score(labels, predicted, average="weighted", **options),
        "recall": reference.recall_score(labels, predicted, average="weighted" if classes == 2 else "macro", **options),
        "f1": reference.f1_score(labels, predicted, average="weighted", **options),
    }
    assert metrics.class_metrics(labels, predicted, classes) == pytest.approx(expected)


def test_score_figures_match_scipy():
    truth, score = np.random.default_rng(0).normal(size=(2, 50)).round(1)  # with ties
    expected = {
        "pearson": stats.pearsonr(truth, score)[0],
        "spearman": stats.spearmanr(truth, score)[0],
        "mae": reference.mean_absolute_error(truth, score),
        "rmse": reference.root_mean_squared_error(truth, score),
    }
    assert metrics.score_metrics(truth, score) == pytest.approx(expected)


def test_a_weight_counts_as_that_many_copies_of_the_image():
    rng = np.random.default_rng(0)
    (truth, score), (labels, predicted) = rng.normal(size=(2, 50)), rng.integers(3, size=(2, 50))
    weights = rng.integers(4, size=(3, 50))
    found = metrics.score_metrics(truth, score, weights) | metrics.class_metrics(labels, predicted, 3, weights)
    for draw, rows in enumerate(np.repeat(range(50), times) for times in weights):
        expected = metrics.score_metrics(truth[rows], score[rows])
        expected |= metrics.class_metrics(labels[rows], predicted[rows], 3)
        del expected["spearman"]  # Its ranks are those among all the images.
        assert {name: found[name][draw] for name in expected} == pytest.approx(expected)


def mean_of(values):
    return lambda weights: {"mean": weights @ values / weights.sum(1)}


def test_the_bootstrap_gives_the_binomial_interval():
    right = np.arange(1100) < 858
    low, high = resampling.bootstrap(mean_of(right), np.arange(1100))["mean"]
    assert_allclose([low, high], [0.78 - 0.0245, 0.78 + 0.0245], atol=0.003)


def test_the_bootstrap_holds_the_truth_when_photos_come_in_subjects(monkeypatch):
    monkeypatch.setattr(resampling, "_RESAMPLES", 200)
    rng, unit, held = np.random.default_rng(0), np.repeat(range(20), 10), []
    for values in rng.normal(size=(200, 20))[:, unit] + 0.3 * rng.normal(size=(200, 200)):
        low, high = resampling.bootstrap(mean_of(values), unit)["mean"]
        held.append(low < 0 < high)
    assert np.mean(held) > 0.87  # Resampling single photos gives 0.5.
    assert resampling.bootstrap(mean_of(np.zeros(9)), np.zeros(9)) == {}


def test_conformal_ends_allow_for_errors_that_come_in_subjects():
    rng, unit = np.random.default_rng(0), np.repeat(range(16), 15)
    errors = 0.95 * rng.normal(size=(400, 16))[:, unit] + 0.312 * rng.normal(size=(400, 240))
    assert np.mean([np.diff(stats.norm.cdf(conformal_ends(each, unit))) for each in errors]) > 0.885


def test_calibration_error_weights_its_bins_by_size():
    probs = np.array([[0.95, 0.05]] * 3 + [[0.35, 0.65]])
    found = metrics.probability_metrics(probs, np.array([0, 0, 1, 1]), probs.argmax(1))
    assert found["ece"] == pytest.approx(0.75 * (0.95 - 2 / 3) + 0.25 * 0.35)


def test_reliability_is_the_icc_of_a_one_way_anova():
    rng = np.random.default_rng(0)
    ratings = (rng.normal(2, 0.7, (80, 1)) + rng.normal(0, 0.8, (80, 6))).round().clip(0, 4).astype(int)
    data = labelled(ratings[:, 0], votes=np.eye(5)[ratings].sum(1), scores=ratings.mean(1) + 1)
    assert metrics.reliability(data)["icc"] == pytest.approx(1 - 1 / stats.f_oneway(*ratings).statistic)
    assert metrics.reliability(labelled(ratings[:, 0])) is None


def test_cards_paired_test_and_widths():
    probs = np.random.default_rng(0).dirichlet([2, 1.6, 0.2], (4, 100))
    probs[2], probs[3] = (0.5, 0.25, 0.25), (0.5, 0.5, 0)
    found = sample_statistics(jnp.asarray(probs), jnp.tile(jnp.array([0.5, 0.4, 0.1]), (4, 1)))
    expected = stats.ttest_rel(probs[:2, :, 0], probs[:2, :, 1], axis=1).pvalue
    assert_allclose(found["p_value"], [*expected, 0, 1], atol=1e-4)
    assert_allclose(found["width"], np.ptp(np.percentile(probs, [2.5, 97.5], axis=1), axis=0), atol=1e-6)


def test_pavpu_counts_right_and_certain_with_wrong_and_uncertain():
    probs = np.tile([0.8, 0.2], (5, 1))
    found = metrics.sample_metrics(
        np.array([0, 0, 0, 1, 1]), probs.argmax(1), probs, probs, np.array([0, 0, 0.5, 0, 0.5])
    )
    assert (found["pavpu"], found["accuracy_certain"], found["width_wrong"]) == pytest.approx((0.6, 2 / 3, 0.2))


@pytest.mark.parametrize("count", [40, 400])
def test_conformal_ends_cover_nine_in_ten(count):
    rng = np.random.default_rng(count)
    covered = [np.diff(stats.t(3).cdf(conformal_ends(rng.standard_t(3, count), np.arange(count)))) for _ in range(300)]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.012)


@pytest.mark.parametrize(("label", "used"), [(0, False), (1, True)])
def test_the_matrix_is_used_only_if_it_helps_on_validation_images(label, used):
    probs, is_val = np.tile([0.6, 0.4], (6, 1)), np.arange(6) < 2
    data = labelled(np.where(is_val, label, 1 - label), classes=2)
    matrix = np.array([[0.5, 0.5], [0, 1]])
    prior, unit = PriorOutput(probs, data.scores, None, None), np.arange(6)
    images = CalibrationSet(data, prior, Samples(probs), unit, is_val, 0.7, Unseen(data, prior, unit))
    constants = LabelReadout(SimpleNamespace(at_inference="if_better"), data.scale).calibrate(images, matrix)
    assert constants["use_matrix"] == used
