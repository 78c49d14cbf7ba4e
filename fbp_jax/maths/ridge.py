"""Ridge regression with its leave-one-out predictions in closed form, in blocks of bounded memory."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

_BLOCK = 4096  # rows
_PENALTIES = np.geomspace(0.01, 300, 19)  # times the inputs' total variance


class Fit(NamedTuple):
    """Predictions are `(inputs - ridge.centre) @ weights + offset`."""

    weights: np.ndarray  # [D, T]
    offset: np.ndarray  # [T]
    held_out: np.ndarray  # [N, T] for each row, the prediction of a fit without the row's unit; see `Ridge.fit`


class Ridge:
    """Regressions on one set of inputs, which is decomposed once. `inputs(rows)` gives those rows, [n, D].

    `weight` [N] is each row's share in the loss. Rows with the same `unit` [N] are held out together.
    """

    def __init__(self, inputs: Callable[[np.ndarray], np.ndarray], weight: np.ndarray, unit: np.ndarray) -> None:
        self._inputs, self._unit, self._weight = inputs, unit, (weight / weight.mean()).astype(np.float32)
        self._root, self._blocks = np.sqrt(self._weight)[:, None], list(_whole_units(unit))
        self.centre = np.sum([self._weight[block] @ inputs(block) for block in self._blocks], 0) / len(unit)
        width = len(self.centre)
        if len(unit) < width:
            whole = self._design(np.arange(len(unit)))
            self._energy, basis = _directions(whole @ whole.T)
            self._basis = whole.T @ (basis / np.sqrt(self._energy))
        else:
            gram = sum((x.T @ x for x in map(self._design, self._blocks)), np.zeros((width, width), np.float32))
            self._energy, self._basis = _directions(gram)

    def _design(self, rows: np.ndarray) -> np.ndarray:
        return (self._inputs(rows) - self.centre) * self._root[rows]

    def _pull_on_mean(self, centred: np.ndarray) -> np.ndarray:
        """[N, T] the mean of all targets, less their mean without each row's unit."""
        member = np.unique(self._unit, return_inverse=True)[1]
        sums = np.stack([np.bincount(member, self._weight * column) for column in centred.T], axis=1)
        others = len(member) - np.bincount(member, self._weight)
        return (sums / np.maximum(others, 1e-3)[:, None])[member]

    def fit(self, targets: np.ndarray, penalties: np.ndarray = _PENALTIES) -> Fit:
        """Fit `targets` [N, T], choosing each one's penalty by its held-out error.

        Leaving a unit out moves the targets' mean away from that unit, and a model fitted to such predictions
        would learn to read the unit's targets from that. So the held-out ones are all put back on the common mean.
        """
        count, unit, root, basis = len(targets), self._unit, self._root, self._basis
        offset = self._weight @ targets / count
        outcome = ((targets - offset) * root).astype(np.float32)
        projected = basis.T @ sum(self._design(block).T @ outcome[block] for block in self._blocks)
        shrink = (1 / (self._energy + self._energy.sum() / count * penalties[:, None])).astype(np.float32)  # [P, R]
        coefficients = shrink[:, :, None] * projected  # [P, R, T]

        errors = np.empty((len(penalties), *outcome.shape), np.float32)
        for block in self._blocks:
            z, r = self._design(block) @ basis, root[block]
            residuals = outcome[block] - z @ coefficients
            leverage = (z**2 @ shrink.T + r**2 / count).T
            errors[:, block] = residuals / np.maximum(1 - leverage, 1e-6)[..., None]
            for members in np.split(np.arange(len(block)), np.flatnonzero(np.diff(unit[block])) + 1):
                if len(members) > 1:
                    for p, scale in enumerate(shrink):
                        factor = np.hstack([z[members] * np.sqrt(scale), r[members] / np.sqrt(count)])
                        errors[p, block[members]] = _without(factor, residuals[p, members])

        best, each = (errors**2).sum(1).argmin(0), np.arange(targets.shape[1])
        held_out = targets - errors[best, :, each].T / root + self._pull_on_mean(targets - offset)
        return Fit(basis @ coefficients[best, :, each].T, offset.astype(np.float32), held_out.astype(np.float32))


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
