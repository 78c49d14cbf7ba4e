"""From the sampler's outputs to calibrated probabilities, scores and intervals. All NumPy.

`calibrate` chooses a few constants on images whose ratings the model may use; `read` applies them.
"""

from collections.abc import Mapping

import numpy as np

from fbp_jax.data.dataset import Dataset

Arrays = dict[str, np.ndarray]

COVERAGE = 0.9
_POWERS = np.geomspace(0.25, 64, 97)
_FEWEST_FOR_POWER = 50  # validation images
_BLENDS = np.linspace(0, 0.9, 10)  # Some of the prior always stays: a few samples can miss a rare class.


def log_losses(probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return -np.log(np.maximum(probs[np.arange(len(labels)), labels], 1e-12))


def sharpen(probs: np.ndarray, power: float | np.ndarray) -> np.ndarray:
    """Probabilities raised to a power and renormalised, which never changes the likeliest class."""
    raised = (probs.astype(np.float64) / probs.max(1, keepdims=True)) ** power
    return raised / raised.sum(1, keepdims=True)


def read(raw: Mapping[str, np.ndarray], constants: Mapping[str, np.ndarray], values: tuple[float, ...]) -> Arrays:
    """`raw` with `probs`, `score`, the probabilities `after` the matrix, and `low` and `high` if it has a spread."""
    out = dict(raw)
    out["before"] = constants["blend"] * raw["before"] + (1 - constants["blend"]) * raw["prior_probs"]
    out["after"] = out["before"] @ constants["transition"]
    out["probs"] = sharpen(out["after" if constants["use_matrix"] else "before"], constants["power"])
    if "spread" in raw:
        out["score"] = raw["prior_score"].astype(np.float64)
        ends = out["score"] + constants["interval"][:, None] * raw["spread"]
        out["low"], out["high"] = ends.clip(*constants["score_range"])
    else:
        out["score"] = out["probs"] @ np.asarray(values)
    return out


def calibrate(
    raw: Arrays,
    data: Dataset,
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

    def best(name: str, candidates: np.ndarray) -> np.ndarray:
        return np.array(min(candidates, key=lambda value: log_losses(on_val(**{name: value}), labels).mean()))

    if "spread" in raw:
        # The prior's score for each known image is already held out, so all of them can set the interval.
        constants["interval"] = conformal_ends((data.scores - raw["prior_score"]) / raw["spread"])
        constants["score_range"] = data.score_range
        constants["blend"] = best("blend", _BLENDS) if len(labels) else np.array(0.5)
    if at_inference == "if_better":
        without, with_matrix = ((on_val(use_matrix=use).argmax(1) == labels).sum() for use in (False, True))
        constants["use_matrix"] = np.array(with_matrix > without)
    if "spread" not in raw and len(labels) >= _FEWEST_FOR_POWER:
        constants["power"] = best("power", _POWERS)
    elif "spread" not in raw:
        # Fitted to training labels, or to a handful, the power would be overconfident. Match a held-out accuracy.
        probs = read(raw, constants, data.scale.values)["probs"]
        gaps = [abs(sharpen(probs, power).max(1).mean() - held_out_accuracy) for power in _POWERS]
        constants["power"] = np.array(_POWERS[np.argmin(gaps)])
    return constants


def conformal_ends(errors: np.ndarray) -> np.ndarray:
    """[2] bounds that a new error falls between with chance `COVERAGE`. They always take in 0."""
    tail = (1 - COVERAGE) / 2
    low, high = np.quantile(errors, [tail, 1 - tail], method="weibull")
    return np.array([min(low, 0), max(high, 0)])
