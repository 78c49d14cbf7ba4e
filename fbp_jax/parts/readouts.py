"""From the sampler's outputs to calibrated probabilities, scores and intervals. All NumPy.

`calibrate` chooses a few constants on images whose ratings the model may use; `read` applies them.
"""

from collections.abc import Mapping

import numpy as np

from fbp_jax.core.dataset import Dataset
from fbp_jax.maths.resampling import effective_count, standard_error

Arrays = dict[str, np.ndarray]

COVERAGE = 0.9
_POWERS = np.geomspace(0.25, 64, 97)
_FEWEST_TO_JUDGE = 50  # validation images
_FEWEST_UNITS = 20
_BLENDS = np.linspace(0, 0.9, 10)  # Some of the prior always stays: a few samples can miss a rare class.


def log_losses(probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return -np.log(np.maximum(probs[np.arange(len(labels)), labels], 1e-12))


def interval_scores(low: np.ndarray, high: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Winkler's score of each interval: its width, plus a penalty for missing. The true quantiles make it least."""
    return high - low + 2 / (1 - COVERAGE) * np.abs(truth - truth.clip(low, high))


def sharpen(probs: np.ndarray, power: float | np.ndarray) -> np.ndarray:
    """Probabilities raised to a power and renormalised, which never changes the likeliest class."""
    raised = (probs.astype(np.float64) / probs.max(1, keepdims=True)) ** power
    return raised / raised.sum(1, keepdims=True)


def read(raw: Mapping[str, np.ndarray], constants: Mapping[str, np.ndarray], values: tuple[float, ...]) -> Arrays:
    """`raw` with `probs`, `score`, the probabilities `after` the matrix, and `low` and `high` if it has a spread."""
    out = dict(raw) | {"samples": raw["before"]}
    out["before"] = constants["blend"] * raw["before"] + (1 - constants["blend"]) * raw["prior_probs"]
    out["after"] = out["before"] @ constants["transition"]
    out["probs"] = sharpen(out["after" if constants["use_matrix"] else "before"], constants["power"])
    if "spread" in raw:
        out["score"] = raw["prior_score"].astype(np.float64)
        ends = out["score"] + constants["interval"][:, None] * raw["spread"] ** constants.get("use_spread", True)
        out["low"], out["high"] = ends.clip(*constants["score_range"])
        if "prior_interval" in constants:
            ends = out["score"] + constants["prior_interval"][:, None]
            out["prior_low"], out["prior_high"] = ends.clip(*constants["score_range"])
    else:
        out["score"] = out["probs"] @ np.asarray(values)
    return out


def calibrate(
    raw: Arrays,
    data: Dataset,
    unit: np.ndarray,
    is_val: np.ndarray,
    transition: np.ndarray,
    at_inference: str,
    held_out_accuracy: float,
) -> Arrays:
    """The constants of `read`, from raw outputs for the images of `data`. `is_val` marks the validation ones."""
    constants = {
        "transition": transition,
        "use_matrix": np.array(at_inference == "always"),
        "blend": np.array(1.0),
        "power": np.array(1.0),
    }
    labels = data.labels[is_val]

    def on_val(**trial: float) -> np.ndarray:
        return read(raw, constants | {k: np.array(v) for k, v in trial.items()}, data.scale.values)["probs"][is_val]

    if "spread" in raw:
        constants |= _intervals(data.scores - raw["prior_score"], raw["spread"], unit, is_val)
        constants["score_range"] = data.score_range
        of_prior = log_losses(on_val(blend=0), labels)
        risks = [_upper_bound(log_losses(on_val(blend=blend), labels) - of_prior, unit[is_val]) for blend in _BLENDS]
        constants["blend"] = np.array(_BLENDS[np.argmin(risks)])
    if at_inference == "if_better":
        without, with_matrix = ((on_val(use_matrix=use).argmax(1) == labels).sum() for use in (False, True))
        constants["use_matrix"] = np.array(with_matrix > without)
    if "spread" not in raw and len(labels) >= _FEWEST_TO_JUDGE:
        constants["power"] = np.array(min(_POWERS, key=lambda power: log_losses(on_val(power=power), labels).mean()))
    elif "spread" not in raw:
        # Fitted to training labels, or to a handful, the power would be overconfident. Match a held-out accuracy.
        probs = read(raw, constants, data.scale.values)["probs"]
        gaps = [abs(sharpen(probs, power).max(1).mean() - held_out_accuracy) for power in _POWERS]
        constants["power"] = np.array(_POWERS[np.argmin(gaps)])
    return constants


def _upper_bound(gaps: np.ndarray, unit: np.ndarray) -> float:
    """Their mean plus two standard errors: if that is under 0, it is not by chance."""
    enough = len(gaps) >= _FEWEST_TO_JUDGE and len(np.unique(unit)) >= _FEWEST_UNITS
    return gaps.mean() + 2 * standard_error(gaps, unit) if enough else np.inf


def _intervals(errors: np.ndarray, spread: np.ndarray, unit: np.ndarray, is_val: np.ndarray) -> Arrays:
    """The prior's interval has one width. The model's follows the samples' spread, if that scores clearly better.

    The prior's `errors` are held out for every known image, so all of them count. The denoiser has seen most of
    them, though, so the validation images alone can overrule it.
    """
    plain, scaled = conformal_ends(errors, unit), conformal_ends(errors / spread, unit)
    gains = interval_scores(plain[0], plain[1], errors)
    gains -= interval_scores(scaled[0] * spread, scaled[1] * spread, errors)
    use = _upper_bound(-gains, unit) < 0 <= _upper_bound(gains[is_val], unit[is_val])
    return {"prior_interval": plain, "interval": scaled if use else plain, "use_spread": np.array(use)}


def conformal_ends(errors: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """[2] bounds that a new error falls between with chance `COVERAGE`. They always take in 0."""
    # A new error is as likely to fall in any of the n + 1 gaps between n independent ones.
    count = effective_count(errors, unit)
    tail = max((1 - COVERAGE) / 2 * (count + 1) - 0.5, 0) / count
    low, high = np.quantile(errors, [tail, 1 - tail], method="hazen")
    return np.array([min(low, 0), max(high, 0)])
