"""Ridge regression with its leave-one-out predictions in closed form, in blocks of bounded memory."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_BLOCK = 4096  # rows
_PENALTIES = np.geomspace(0.01, 30, 15)  # times the number of features


class Ridge(NamedTuple):
    """Predictions are `(features - centre) @ weights + offset`."""

    centre: np.ndarray  # [D]
    weights: np.ndarray  # [D, T]
    offset: np.ndarray  # [T]
    held_out: np.ndarray  # [N, T] for each row, the prediction of a fit without the row's unit


def fit_ridge(
    features: np.ndarray,
    rows: np.ndarray,
    targets: np.ndarray,
    weight: np.ndarray,
    unit: np.ndarray,
    penalties: np.ndarray = _PENALTIES,
) -> Ridge:
    """Fit `targets` [N, T] to the standardised `features[rows]`, choosing each target's penalty by held-out error.

    `weight` [N] is each row's share in the loss. Rows with the same `unit` [N] are held out together.
    """
    count, width = len(rows), features.shape[1]
    weight = weight / weight.mean()
    root = np.sqrt(weight).astype(np.float32)[:, None]
    blocks = list(_whole_units(unit))
    centre = np.sum([weight[block] @ features[rows[block]] for block in blocks], 0) / count
    variance = np.sum([weight[block] @ (features[rows[block]] - centre) ** 2 for block in blocks], 0) / count
    spread = np.sqrt(variance + 1e-4 * variance.mean() + 1e-12).astype(np.float32)
    centre, offset = centre.astype(np.float32), weight @ targets / count
    outcome = ((targets - offset) * root).astype(np.float32)

    def design(block: np.ndarray) -> np.ndarray:
        return (features[rows[block]] - centre) / spread * root[block]

    if count < width:
        whole = design(np.arange(count))
        energy, basis = _directions(whole @ whole.T)
        basis = whole.T @ (basis / np.sqrt(energy))
    else:
        energy, basis = _directions(sum((x.T @ x for x in map(design, blocks)), np.zeros((width, width), np.float32)))
    projected = basis.T @ sum(design(block).T @ outcome[block] for block in blocks)
    shrink = (1 / (energy + width * penalties[:, None])).astype(np.float32)  # [P, R]
    coefficients = shrink[:, :, None] * projected  # [P, R, T]

    errors = np.empty((len(penalties), *outcome.shape), np.float32)
    for block in blocks:
        z, r = design(block) @ basis, root[block]
        residuals = outcome[block] - z @ coefficients
        leverage = (z**2 @ shrink.T + r**2 / count).T
        errors[:, block] = residuals / np.maximum(1 - leverage, 1e-6)[..., None]
        for members in np.split(np.arange(len(block)), np.flatnonzero(np.diff(unit[block])) + 1):
            if len(members) > 1:
                for p, scale in enumerate(shrink):
                    factor = np.hstack([z[members] * np.sqrt(scale), r[members] / np.sqrt(count)])
                    errors[p, block[members]] = _without(factor, residuals[p, members])

    best, each = (errors**2).sum(1).argmin(0), np.arange(targets.shape[1])
    weights = basis @ coefficients[best, :, each].T / spread[:, None]
    held_out = targets - errors[best, :, each].T / root
    return Ridge(centre, weights, offset.astype(np.float32), held_out.astype(np.float32))


def _whole_units(unit: np.ndarray) -> Iterator[np.ndarray]:
    """Row numbers in blocks that are sorted by unit and never cut one."""
    order = np.argsort(unit, kind="stable")
    start = 0
    while start < len(order):
        last = unit[order[min(start + _BLOCK, len(order)) - 1]]
        stop = int(np.searchsorted(unit[order], last, side="right"))
        yield order[start:stop]
        start = stop


def _directions(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues that stand clear of rounding error, and their vectors."""
    from scipy.linalg import eigh

    energy, vectors = eigh(gram, driver="evd", overwrite_a=True, check_finite=False)
    kept = energy > 1e-7 * max(energy[-1], 1)
    return energy[kept], vectors[:, kept]


def _without(factor: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """The errors of a unit left out, given its residuals and a factor of its block of the hat matrix."""
    factor = factor.astype(np.float64)
    size, rank = factor.shape
    if size <= rank:
        return np.linalg.solve(np.eye(size) * (1 + 1e-6) - factor @ factor.T, residuals)
    return residuals + factor @ np.linalg.solve(np.eye(rank) * (1 + 1e-6) - factor.T @ factor, factor.T @ residuals)
