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
from fbp_jax.parts.interfaces import Array, CalibrationSet, PriorOutput, Samples, Unseen

_MOST_IMAGES = 3000
_ENOUGH_FOR_A_MEAN = 600
_POWERS = np.geomspace(0.25, 64, 97)
_BLENDS = np.linspace(0, 0.9, 10)  # Some of the prior always stays: a few samples can miss a rare class.


class LabelReadout:
    """The class is the samples', after the matrix if that is used. A power calibrates the probabilities.

    The score is the prior's, since a sampled label can only fall on a class.
    """

    def __init__(self, settings: ConfigDict, scale: Scale) -> None:
        self.at_inference, self.values = settings.at_inference, np.asarray(scale.values)

    def calibration_rows(self, split: Split) -> np.ndarray:
        return spaced(split.val, _MOST_IMAGES) if len(split.val) else spaced(split.train, _ENOUGH_FOR_A_MEAN)

    def calibrate(self, data: CalibrationSet, transition: np.ndarray) -> Tree:
        blend = 0.0 if data.samples.probs is None else 1.0
        constants = self._with_matrix_if_chosen(data, {"transition": transition, "blend": blend, "power": 1.0})
        return _with_power(data, constants) | _prior_intervals(data.unseen)

    def _with_matrix_if_chosen(self, data: CalibrationSet, constants: Tree) -> Tree:
        found = _probabilities(constants | {"use_matrix": False}, data.prior, data.samples)
        before, after = ((found[k].argmax(1) == data.ratings.labels)[data.is_val].sum() for k in ("before", "after"))
        use = after > before if self.at_inference == "if_better" else self.at_inference == "always"
        return constants | {"use_matrix": use}

    def read(self, constants: Tree, prior: PriorOutput, samples: Samples, panel_size: Array = None) -> Outputs:
        found = _probabilities(constants, prior, samples)
        mean_class = found["probs"] @ self.values
        if "interval" not in constants:  # Formats 1 and 2 had no other score.
            return Outputs(score=mean_class, **found)
        sampled = None if samples.probs is None else mean_class
        return Outputs(sampled_score=sampled, **_scores(constants, prior, samples, panel_size), **found)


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
        return constants | _intervals(data)

    def read(self, constants: Tree, prior: PriorOutput, samples: Samples, panel_size: Array = None) -> Outputs:
        return Outputs(**_scores(constants, prior, samples, panel_size), **_probabilities(constants, prior, samples))


class StudentReadout(IntervalReadout):
    """For a distilled backbone. It fits the images that it was taught on too well, so only the others count."""

    def calibration_rows(self, split: Split) -> np.ndarray:
        return spaced(split.val, _MOST_IMAGES)

    def calibrate(self, data: CalibrationSet, transition: np.ndarray) -> Tree:
        prior, ratings = data.prior, data.ratings
        excess = (ratings.scores - prior.score) ** 2 - _deviation(prior, ratings.panel_sizes) ** 2
        extra = max(excess.mean(), 0.0)
        data = data._replace(
            prior=prior._replace(error=prior.error + extra),
            accuracy=(prior.probs.argmax(1) == ratings.labels).mean(),
        )
        return _with_power(data, super().calibrate(data, transition)) | {"extra_error": extra}

    def read(self, constants: Tree, prior: PriorOutput, samples: Samples, panel_size: Array = None) -> Outputs:
        prior = prior._replace(error=prior.error + constants["extra_error"])
        return super().read(constants, prior, samples, panel_size)


def _with_power(data: CalibrationSet, constants: Tree) -> Tree:
    probs, labels = _probabilities(constants, data.prior, data.samples)["probs"], data.ratings.labels[data.is_val]
    if len(labels) >= FEWEST_TO_JUDGE:
        misfits = [log_losses(sharpen(probs[data.is_val], power), labels).mean() for power in _POWERS]
    else:  # Fitted to training labels, or to a handful, the power would be overconfident.
        misfits = [abs(sharpen(probs, power).max(1).mean() - data.accuracy) for power in _POWERS]
    return constants | {"power": _POWERS[np.argmin(misfits)]}


def _scores(constants: Tree, prior: PriorOutput, samples: Samples, panel_size: Array) -> dict[str, Array]:
    """The fields of `Outputs` for the prior's score and its intervals."""
    found = {"score": prior.score.astype(float), "votes": prior.votes}
    for prefix, spread in (("", samples.spread if constants["use_spread"] else None), ("prior_", None)):
        if (bounds := constants[f"{prefix}interval"]) is not None:
            reach = _reach(constants, bounds[:, None], prior, spread, panel_size)
            found[f"{prefix}low"], found[f"{prefix}high"] = (found["score"] + reach).clip(*constants["score_range"])
    return found


def _reach(constants: Tree, bounds: np.ndarray, prior: PriorOutput, spread: Array, panel_size: Array) -> np.ndarray:
    """[2, B] from the score to its interval's ends. The `bounds` were found at the training images' panel size."""
    if prior.error is None:  # A fine-tuned prior knows one panel size, as do formats 1 and 2.
        return bounds if spread is None else bounds * spread
    usual = constants["panel_size"]
    size = usual if panel_size is None else panel_size
    # The further the votes' part in the variance is from what it was in training, the less the bounds say.
    change = abs(prior.noise / (prior.noise + usual * prior.error) - prior.noise / (prior.noise + size * prior.error))
    factor = 1 if spread is None else spread / _deviation(prior, usual)
    return (bounds + change * (np.array([[-Z], [Z]]) - bounds)) * factor * _deviation(prior, size)


def _deviation(prior: PriorOutput, panel_size: Array) -> Array:
    return (prior.error + prior.noise / panel_size) ** 0.5


def _probabilities(constants: Tree, prior: PriorOutput, samples: Samples) -> dict[str, np.ndarray]:
    """The fields of `Outputs` that do not depend on the kind of readout."""
    blend = constants["blend"]
    before = prior.probs if samples.probs is None else blend * samples.probs + (1 - blend) * prior.probs
    after = before @ constants["transition"]
    probs = sharpen(after if constants["use_matrix"] else before, constants["power"])
    of_prior = {"prior_probs": prior.probs, "prior_score": prior.score}
    return samples._asdict() | of_prior | {"samples": samples.probs, "before": before, "after": after, "probs": probs}


def _prior_intervals(data: Unseen) -> Tree:
    """Bounds in units of each image's expected error, if the prior knows it."""
    errors, sizes = data.ratings.scores - data.prior.score, data.ratings.panel_sizes
    constants = {"use_spread": False, "score_range": data.ratings.score_range}
    if data.prior.error is not None:
        errors, constants["panel_size"] = errors / _deviation(data.prior, sizes), np.median(sizes)
    return constants | dict.fromkeys(("interval", "prior_interval"), conformal_ends(errors, data.unit))


def _intervals(data: CalibrationSet) -> Tree:
    """The prior's bounds, or ones in units of the samples' spread if that scores clearly better.

    The prior's errors are held out for every known image, so all of them count. The denoiser has seen most of
    them, though, so the validation images alone can overrule it.
    """
    constants = _prior_intervals(Unseen(data.ratings, data.prior, data.unit))
    if data.samples.spread is None:
        return constants
    errors, unit, plain = data.ratings.scores - data.prior.score, data.unit, constants["interval"]
    deviation = _deviation(data.prior, data.ratings.panel_sizes)
    sampled = deviation * data.samples.spread / _deviation(data.prior, constants["panel_size"])
    scaled = conformal_ends(errors / sampled, unit)
    gains = interval_scores(plain[0] * deviation, plain[1] * deviation, errors)
    gains -= interval_scores(scaled[0] * sampled, scaled[1] * sampled, errors)
    better = sure_gain(gains, unit) > 0
    worse_on_validation = sure_gain(-gains[data.is_val], unit[data.is_val]) > 0
    return constants | {"interval": scaled, "use_spread": True} if better and not worse_on_validation else constants
