"""Small penalised regressions, cross-fitted so that each row also gets an output that has not seen it.

Inputs are [N, F], outcomes [N, K] and weights [N]. The first input is the constant, and the second the main effect.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_PARTS = 5
_PENALTIES = (1.0, 10.0, 100.0)  # on every input but the first two


class Family(NamedTuple):
    fit: Callable[..., np.ndarray]  # (inputs, outcomes, weight, penalties [F]) -> coefficients [F, K]
    losses: Callable[[np.ndarray, np.ndarray], np.ndarray]  # (outputs, outcomes) -> [N]


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def _fit_softmax(inputs: np.ndarray, shares: np.ndarray, weight: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    from scipy.optimize import minimize

    # The inputs are strongly correlated. In coordinates that undo that, far fewer iterations are needed.
    whiten = np.linalg.inv(np.linalg.cholesky(0.1 * inputs.T * weight @ inputs + np.diag(penalties))).T
    white, shape = inputs @ whiten, (inputs.shape[1], shares.shape[1])
    penalty = whiten.T * penalties @ whiten

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients = flat.reshape(shape)
        log_probs, pull = _log_softmax(white @ coefficients), penalty @ coefficients
        loss = (coefficients * pull).sum() / 2 - weight @ (shares * log_probs).sum(1)
        return loss, (pull + white.T @ (weight[:, None] * (np.exp(log_probs) - shares))).ravel()

    found = minimize(objective, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options={"ftol": 1e-8})
    return whiten @ found.x.reshape(shape)


def _fit_linear(inputs: np.ndarray, outcomes: np.ndarray, weight: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    # The constant goes free, or a scale far from zero would be pulled towards it.
    gram = inputs.T * weight @ inputs + np.diag(np.r_[0, 10 * penalties[1:]])
    return np.linalg.solve(gram, inputs.T * weight @ outcomes)


SOFTMAX = Family(_fit_softmax, lambda logits, shares: -(shares * _log_softmax(logits)).sum(1))
LINEAR = Family(_fit_linear, lambda outputs, outcomes: np.square(outputs - outcomes).sum(1))


def _penalties(inputs: np.ndarray, penalty: float) -> np.ndarray:
    return np.r_[0.01, 1, np.full(inputs.shape[1] - 2, penalty)]


def fit_once(
    family: Family, inputs: np.ndarray, outcomes: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients [F, K] at the middle penalty, and their outputs [N, K], which are not held out."""
    coefficients = family.fit(inputs, outcomes, weight, _penalties(inputs, _PENALTIES[1]))
    return coefficients, inputs @ coefficients


def cross_fit(
    family: Family, inputs: np.ndarray, outcomes: np.ndarray, weight: np.ndarray, unit: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients [F, K] from all rows, and held-out outputs [N, K], at the penalty that makes those best."""
    member = np.unique(unit, return_inverse=True)[1]
    part = (member if member.any() else np.arange(len(unit))) % _PARTS
    trials = []
    for penalty in _PENALTIES:
        penalties, outputs = _penalties(inputs, penalty), np.empty(outcomes.shape)
        for out in (part == number for number in np.unique(part)):
            outputs[out] = inputs[out] @ family.fit(inputs[~out], outcomes[~out], weight[~out], penalties)
        trials.append((weight @ family.losses(outputs, outcomes), penalties, outputs))
    _, penalties, outputs = min(trials, key=lambda trial: trial[0])
    return family.fit(inputs, outcomes, weight, penalties), outputs
