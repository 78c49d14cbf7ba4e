"""Calibrated outputs: from sampled labels, as in the paper, or from sampled panels."""

import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Scale
from fbp_jax.core.outputs import Outputs
from fbp_jax.data.splits import Split, spaced
from fbp_jax.engine.optimizers import Tree
from fbp_jax.maths.calibration import FEWEST_TO_JUDGE, conformal_ends, interval_scores, log_losses, sharpen, sure_gain
from fbp_jax.parts.interfaces import CalibrationSet, PriorOutput, Samples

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
        constants = self._with_matrix_if_chosen(data, {"transition": transition, "blend": 1.0, "power": 1.0})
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

    def read(self, constants: Tree, prior: PriorOutput, samples: Samples) -> Outputs:
        found = _probabilities(constants, prior, samples)
        return Outputs(score=found["probs"] @ self.values, **found)


class IntervalReadout(LabelReadout):
    """The score is the prior's. The samples change the probabilities and the interval only where they clearly help."""

    def calibration_rows(self, split: Split) -> np.ndarray:
        return np.union1d(spaced(split.val, _MOST_IMAGES), spaced(split.train, _MOST_IMAGES))

    def calibrate(self, data: CalibrationSet, transition: np.ndarray) -> Tree:
        constants = {"transition": transition, "use_matrix": self.at_inference == "always", "power": 1.0}

        def losses(blend: float) -> np.ndarray:
            probs = _probabilities(constants | {"blend": blend}, data.prior, data.samples)["probs"]
            return log_losses(probs, data.ratings.labels)[data.is_val]

        blend = max(_BLENDS, key=lambda blend: sure_gain(losses(0) - losses(blend), data.unit[data.is_val]))
        constants = self._with_matrix_if_chosen(data, constants | {"blend": blend})
        return constants | _intervals(data) | {"score_range": data.ratings.score_range}

    def read(self, constants: Tree, prior: PriorOutput, samples: Samples) -> Outputs:
        score = prior.score.astype(np.float64)
        spread = samples.spread if constants["use_spread"] else 1
        low, high = (score + constants["interval"][:, None] * spread).clip(*constants["score_range"])
        of_prior = {}
        if constants["prior_interval"] is not None:
            ends = (score + constants["prior_interval"][:, None]).clip(*constants["score_range"])
            of_prior = {"prior_low": ends[0], "prior_high": ends[1]}
        return Outputs(score=score, low=low, high=high, **of_prior, **_probabilities(constants, prior, samples))


def _probabilities(constants: Tree, prior: PriorOutput, samples: Samples) -> dict[str, np.ndarray]:
    """The fields of `Outputs` that do not depend on the kind of readout."""
    before = constants["blend"] * samples.probs + (1 - constants["blend"]) * prior.probs
    after = before @ constants["transition"]
    probs = sharpen(after if constants["use_matrix"] else before, constants["power"])
    of_prior = {"prior_probs": prior.probs, "prior_score": prior.score}
    return samples._asdict() | of_prior | {"samples": samples.probs, "before": before, "after": after, "probs": probs}


def _intervals(data: CalibrationSet) -> Tree:
    """The prior's interval has one width. The model's follows the samples' spread, if that scores clearly better.

    The prior's errors are held out for every known image, so all of them count. The denoiser has seen most of
    them, though, so the validation images alone can overrule it.
    """
    errors, spread, unit = data.ratings.scores - data.prior.score, data.samples.spread, data.unit
    plain, scaled = conformal_ends(errors, unit), conformal_ends(errors / spread, unit)
    gains = interval_scores(plain[0], plain[1], errors)
    gains -= interval_scores(scaled[0] * spread, scaled[1] * spread, errors)
    better = sure_gain(gains, unit) > 0
    worse_on_validation = sure_gain(-gains[data.is_val], unit[data.is_val]) > 0
    use = better and not worse_on_validation
    return {"prior_interval": plain, "interval": scaled if use else plain, "use_spread": use}
