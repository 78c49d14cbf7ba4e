"""The samples reach the probabilities and the interval only where they are seen to help."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.metrics import mean_pinball_loss
from support import labelled

from fbp_jax.maths.calibration import interval_scores, sharpen
from fbp_jax.parts.interfaces import CalibrationSet, PriorOutput, Samples
from fbp_jax.parts.readouts import IntervalReadout


def world(count, seed=0):
    """Images whose class chances and whose scores' spread are known."""
    rng = np.random.default_rng(seed)
    chances, spread = softmax(2 * rng.normal(size=(count, 5)), 1), rng.choice([0.1, 0.4], count)
    labels = (rng.random((count, 1)) > chances.cumsum(1)).sum(1)
    data = labelled(labels, scores=3 + spread * rng.normal(size=count))
    return data, {"before": chances, "prior_probs": chances, "prior_score": np.full(count, 3.0), "spread": spread}


def calibrated(data, raw, every=4):
    variance = np.full(len(data), 0.04)
    prior = PriorOutput(raw["prior_probs"], raw["prior_score"], None, None, error=variance, noise=variance)
    samples = Samples(raw["before"], raw["spread"])
    readout, rows = IntervalReadout(SimpleNamespace(at_inference="never"), data.scale), np.arange(len(data))
    constants = readout.calibrate(CalibrationSet(data, prior, samples, rows, rows % every == 0, 0.5, None), np.eye(5))
    return constants, readout.read(constants, prior, samples).arrays()


def test_the_interval_score_is_the_pinball_loss_of_both_ends():
    low, width, truth = np.random.default_rng(0).random((3, 200))
    pinball = mean_pinball_loss(truth, low, alpha=0.05) + mean_pinball_loss(truth, low + width, alpha=0.95)
    assert interval_scores(low, low + width, truth).mean() == pytest.approx(20 * pinball)


def test_better_samples_are_used():
    data, raw = world(4000)
    constants, out = calibrated(data, raw | {"prior_probs": sharpen(raw["before"], 0.3)})
    assert constants["blend"] >= 0.7
    covered = (out["low"] <= data.scores) & (data.scores <= out["high"])
    assert_allclose([covered[raw["spread"] == size].mean() for size in (0.1, 0.4)], 0.9, atol=0.02)
    assert np.ptp(out["prior_high"] - out["prior_low"]) < 1e-9


@pytest.mark.parametrize("count", [40, 400, 4000])
@pytest.mark.parametrize("seed", range(3))
def test_worse_samples_leave_the_prior_as_it_is(count, seed):
    data, raw = world(count, seed)
    _, out = calibrated(data, raw | {"before": raw["before"][::-1], "spread": 0.5 - raw["spread"]})
    for name in ("probs", "low", "high"):
        assert_allclose(out[name], out[f"prior_{name}"])


def test_a_spread_that_memorised_its_training_images_is_overruled():
    data, raw = world(4000)
    memorised = np.where(np.arange(4000) % 20 == 0, 0.5 - raw["spread"], np.abs(data.scores - 3) + 0.01)
    assert not calibrated(data, raw | {"spread": memorised}, every=20)[0]["use_spread"]
