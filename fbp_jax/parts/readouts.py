"""Calibrated outputs: from sampled labels, as in the paper, or from sampled panels."""

import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Scale
from fbp_jax.core.outputs import Outputs
from fbp_jax.data.splits import Split, spaced
from fbp_jax.engine.optimizers import Tree
from fbp_jax.maths.calibration import (
    FEWEST_TO_JUDGE,
    Z,
    conformal_ends,
    interval_scores,
    log_losses,
    sharpen,
    sure_gain,
)
from fbp_jax.parts.interfaces import Array, CalibrationSet, PriorOutput, Samples

_MOST_IMAGES = 3000
_ENOUGH_FOR_A_MEAN = 600
_POWERS = np.geomspace(0.25, 64, 97)
_BLENDS = np.linspace(0, 0.9, 10)  # Some of the prior always stays: a few samples can miss a rare class.


class LabelReadout:
    """The class is the samples', after the matrix if that is used. A power calibrates the probabilities."""

    def __init__(self, settings: ConfigDict, scale: Scale) -> None:
        self.at_inference, self.values = settings.at_inference, np.asarray(scale.values)

    def calibration_rows(self, split: Split) -> np.ndarray:
        return spaced(split.val, _MOST_IMAGES) if len(split.val) else spaced(split.train, _ENOUGH_FOR_A_MEAN)

    def calibrate(self, data: CalibrationSet, transition: np.ndarray) -> Tree:
        blend = 0.0 if data.samples.probs is None else 1.0
        constants = self._with_matrix_if_chosen(data, {"transition": transition, "blend": blend, "power": 1.0})
        probs, labels = _probabilities(constants, data.prior, data.samples)["probs"], data.ratings.labels[data.is_val]
        if len(labels) >= FEWEST_TO_JUDGE:
            misfits = [log_losses(sharpen(probs[data.is_val], power), labels).mean() for power in _POWERS]
        else:  # Fitted to training labels, or to a handful, the power would be overconfident.
            misfits = [abs(sharpen(probs, power).max(1).mean() - data.accuracy) for power in _POWERS]
        return constants | {"power": _POWERS[np.argmin(misfits)]}

    def _with_matrix_if_chosen(self, data: CalibrationSet, constants: Tree) -> Tree:
        found = _probabilities(constants | {"use_matrix": False}, data.prior, data.samples)
        before, after = ((found[k].argmax(1) == data.ratings.labels)[data.is_val].sum() for k in ("before", "after"))
        use = after > before if self.at_inference == "if_better" else self.at_inference == "always"
        return constants | {"use_matrix": use}

    def read(self, constants: Tree, prior: PriorOutput, samples: Samples, panel_size: Array = None) -> Outputs:
        found = _probabilities(constants, prior, samples)
        return Outputs(score=found["probs"] @ self.values, **found)


class IntervalReadout(LabelReadout):
    """The score is the prior's. Any samples change the probabilities and the interval only where they clearly help."""

    def calibration_rows(self, split: Split) -> np.ndarray:
        return np.union1d(spaced(split.val, _MOST_IMAGES), spaced(split.train, 2 * _MOST_IMAGES))

    def calibrate(self, data: CalibrationSet, transition: np.ndarray) -> Tree:
        constants = {"transition": transition, "use_matrix": self.at_inference == "always", "power": 1.0}

        def losses(blend: float) -> np.ndarray:
            probs = _probabilities(constants | {"blend": blend}, data.prior, data.samples)["probs"]
            return log_losses(probs, data.ratings.labels)[data.is_val]

        # A class that is the mean's bin has to follow the score.
        blends = _BLENDS[:1] if data.ratings.classes_are_of_means or data.samples.probs is None else _BLENDS
        blend = max(blends, key=lambda blend: sure_gain(losses(0) - losses(blend), data.unit[data.is_val]))
        constants = self._with_matrix_if_chosen(data, constants | {"blend": blend})
        return constants | _intervals(data) | {"score_range": data.ratings.score_range}

    def read(self, constants: Tree, prior: PriorOutput, samples: Samples, panel_size: Array = None) -> Outputs:
        score, ends = prior.score.astype(np.float64), {}
        for prefix, spread in (("", samples.spread if constants["use_spread"] else None), ("prior_", None)):
            if (bounds := constants[f"{prefix}interval"]) is not None:
                reach = _reach(constants, bounds[:, None], prior, spread, panel_size)
                ends[f"{prefix}low"], ends[f"{prefix}high"] = (score + reach).clip(*constants["score_range"])
        return Outputs(score=score, votes=prior.votes, **ends, **_probabilities(constants, prior, samples))


def _reach(constants: Tree, bounds: np.ndarray, prior: PriorOutput, spread: Array, panel_size: Array) -> np.ndarray:
    """[2, B] from the score to its interval's ends. The `bounds` were found at the training images' panel size."""
    if prior.error is None:  # Formats 1 and 2 know one panel size.
        return bounds if spread is None else bounds * spread
    usual = constants["panel_size"]
    size = usual if panel_size is None else panel_size
    # The further the votes' part in the variance is from what it was in training, the less the bounds say.
    change = np.abs(
        prior.noise / (prior.noise + usual * prior.error) - prior.noise / (prior.noise + size * prior.error)
    )
    factor = 1 if spread is None else spread / _deviation(prior, usual)
    return (bounds + change * (np.array([[-Z], [Z]]) - bounds)) * factor * _deviation(prior, size)


def _deviation(prior: PriorOutput, panel_size: Array) -> np.ndarray:
    return np.sqrt(prior.error + prior.noise / panel_size)


def _probabilities(constants: Tree, prior: PriorOutput, samples: Samples) -> dict[str, np.ndarray]:
    """The fields of `Outputs` that do not depend on the kind of readout."""
    blend = constants["blend"]
    before = prior.probs if samples.probs is None else blend * samples.probs + (1 - blend) * prior.probs
    after = before @ constants["transition"]
    probs = sharpen(after if constants["use_matrix"] else before, constants["power"])
    of_prior = {"prior_probs": prior.probs, "prior_score": prior.score}
    return samples._asdict() | of_prior | {"samples": samples.probs, "before": before, "after": after, "probs": probs}


def _intervals(data: CalibrationSet) -> Tree:
    """Bounds in units of each image's expected error: the prior's, or the samples' if that scores clearly better.

    The prior's errors are held out for every known image, so all of them count. The denoiser has seen most of
    them, though, so the validation images alone can overrule it.
    """
    errors, sizes, unit = data.ratings.scores - data.prior.score, data.ratings.panel_sizes, data.unit
    usual, deviation = np.median(sizes), _deviation(data.prior, sizes)
    plain = conformal_ends(errors / deviation, unit)
    constants = {"panel_size": usual, "prior_interval": plain, "interval": plain, "use_spread": False}
    if data.samples.spread is None:
        return constants
    sampled = deviation * data.samples.spread / _deviation(data.prior, usual)
    scaled = conformal_ends(errors / sampled, unit)
    gains = interval_scores(plain[0] * deviation, plain[1] * deviation, errors)
    gains -= interval_scores(scaled[0] * sampled, scaled[1] * sampled, errors)
    better = sure_gain(gains, unit) > 0
    worse_on_validation = sure_gain(-gains[data.is_val], unit[data.is_val]) > 0
    return constants | {"interval": scaled, "use_spread": True} if better and not worse_on_validation else constants
