"""Ridge regression with its leave-one-out predictions in closed form. P counts penalties, and T targets."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_BLOCK = 4096  # rows
_MOST_NUMBERS = 300_000_000  # kept of the inputs. A very large set loses its weakest directions.
_PENALTIES = np.geomspace(0.01, 300, 19)  # times the inputs' total variance


class Fit(NamedTuple):
    """Predictions are `(inputs - ridge.centre) @ weights + offset`."""

    weights: np.ndarray  # [D, T]
    offset: np.ndarray  # [T]
    held_out: np.ndarray  # [N, T] for each row, the prediction of a fit without the row's unit; see `Ridge.fit`
    variance: np.ndarray  # [T] of a prediction, if the ridge is read as a Gaussian process


class Ridge:
    """Regressions on one set of inputs, which is decomposed once. `inputs(rows)` gives those rows, [n, D].

    `weight` [N] is each row's share in the loss. Rows with the same `unit` [N] are held out together.
    """

    def __init__(self, inputs: Callable[[np.ndarray], np.ndarray], weight: np.ndarray, unit: np.ndarray) -> None:
        count, self._weight = len(unit), (weight / weight.mean()).astype(np.float32)
        self._root, self._member = np.sqrt(self._weight)[:, None], np.unique(unit, return_inverse=True)[1]
        members = np.split(np.argsort(self._member, kind="stable"), np.bincount(self._member).cumsum()[:-1])
        self._larger_units = [rows for rows in members if len(rows) > 1]
        self._blocks = np.array_split(np.arange(count), -(-count // _BLOCK))
        self.centre = np.sum([self._weight[block] @ inputs(block) for block in self._blocks], 0) / count

        def design(rows: np.ndarray) -> np.ndarray:
            return (inputs(rows) - self.centre) * self._root[rows]

        if count < len(self.centre):
            whole = design(np.arange(count))
            self._energy, vectors = _directions(whole @ whole.T, count)
            self._basis, self._along = whole.T @ (vectors / np.sqrt(self._energy)), vectors * np.sqrt(self._energy)
        else:
            gram = sum((x.T @ x for x in map(design, self._blocks)), np.zeros((len(self.centre),) * 2, np.float32))
            self._energy, self._basis = _directions(gram, _MOST_NUMBERS // count)
            self._along = np.empty((count, len(self._energy)), np.float32)  # the rows, along the directions
            for block in self._blocks:
                self._along[block] = design(block) @ self._basis

    def fit(self, targets: np.ndarray, penalties: np.ndarray = _PENALTIES) -> Fit:
        """Fit `targets` [N, T], averaging over the penalties by how small each one's held-out error is.

        Leaving a unit out moves the targets' mean away from that unit, and a model fitted to such predictions
        would learn to read the unit's targets from that. So the held-out ones are all put back on the common mean.
        """
        count, units = len(targets), self._member.max() + 1
        shrink = (1 / (self._energy + self._energy.sum() / count * penalties[:, None])).astype(np.float32)  # [P, R]
        leverage = np.hstack([shrink @ (self._along[block] ** 2).T for block in self._blocks]) + self._weight / count
        pieces = []
        for some in np.array_split(targets, min(targets.shape[1], -(-targets.size // 1_000_000)), axis=1):
            offset = self._weight @ some / count
            outcome = ((some - offset) * self._root).astype(np.float32)
            projected = self._along.T @ outcome
            coefficients = shrink[:, :, None] * projected  # [P, R, T]
            errors = self._held_out_errors(outcome, coefficients, shrink, leverage)
            squares = np.square(errors).mean(1, dtype=float) + 1e-30
            shares = _normalised(-units / 2 * np.log(squares)).astype(np.float32)
            held_out = some - np.einsum("pt,pnt->nt", shares, errors) / self._root + self._pull_on_mean(some - offset)

            unexplained = np.maximum((outcome**2).sum(0) - (coefficients * projected).sum(1), 1e-30)
            complexity = np.log(1 - (self._energy * shrink).clip(max=1 - 1e-7)).sum(1, keepdims=True)
            evidence = _normalised((complexity - count * np.log(unexplained, dtype=float)) / 2)
            variance = (evidence * leverage.mean(1, keepdims=True) * squares).sum(0)
            pieces.append((self._basis @ np.einsum("pt,prt->rt", shares, coefficients), offset, held_out, variance))
        return Fit(*(np.concatenate(parts, axis=-1, dtype=np.float32) for parts in zip(*pieces, strict=True)))

    def _held_out_errors(
        self, outcome: np.ndarray, coefficients: np.ndarray, shrink: np.ndarray, leverage: np.ndarray
    ) -> np.ndarray:
        """[P, N, T]."""
        fitted = np.tensordot(self._along, coefficients, (1, 1)).swapaxes(0, 1)
        residuals = outcome - fitted
        errors = residuals / np.maximum(1 - leverage, 1e-6)[..., None]
        for rows in self._larger_units:
            along, constant = self._along[rows], self._root[rows] / np.sqrt(len(outcome))
            for some in np.array_split(np.arange(len(shrink)), min(len(shrink), 1 + len(rows) // 100)):
                hat = (along * shrink[some, None] @ along.T + constant @ constant.T).astype(float)
                block = some[:, None], rows
                errors[block] = np.linalg.solve(np.eye(len(rows)) * (1 + 1e-6) - hat, residuals[block])
        return errors

    def _pull_on_mean(self, centred: np.ndarray) -> np.ndarray:
        """[N, T] the mean of all targets, less their mean without each row's unit."""
        sums = np.stack([np.bincount(self._member, self._weight * column) for column in centred.T], axis=1)
        others = len(centred) - np.bincount(self._member, self._weight)
        return (sums / np.maximum(others, 1e-3)[:, None])[self._member]


def _normalised(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights - log_weights.max(0))
    return weights / weights.sum(0)


def _directions(gram: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues that stand clear of rounding error, and their vectors."""
    from scipy.linalg import eigh

    energy, vectors = eigh(gram, driver="evd", overwrite_a=True, check_finite=False)
    kept = np.flatnonzero(energy > 1e-7 * max(energy[-1], 1))[-most:]
    return energy[kept], vectors[:, kept]
