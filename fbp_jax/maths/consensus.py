"""The best estimate of each rated image, from its picture, its own votes and its other traits.

Arrays are [N, T] for N images and T traits. Where an image has no votes on a trait, they hold NaN.
"""

from typing import NamedTuple

import numpy as np

_CORRELATION_ERROR = 0.25  # how far the errors' correlations may be from the guess at them
_GUESS_SHARE = 0.7  # of the predictions' own correlations
_LEAST_EIGENVALUE = 0.15


class Posterior(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray


def combine(
    predicted: np.ndarray, error: np.ndarray, voted: np.ndarray, variance: np.ndarray, overlap: np.ndarray
) -> Posterior:
    """Each value is Gaussian around `predicted`, with variance `error`; `voted` is the value plus noise of `variance`.

    `overlap` [T, T] is the share of two traits' votes that the same people cast.
    """
    rated = np.isfinite(voted)
    residuals = np.where(rated, voted - predicted, 0)
    error, variance = np.where(rated, error, 1), np.where(rated, variance, 1e12)
    of_errors, of_noise = _correlations(predicted, residuals, error, variance, rated, overlap)
    mean, left = np.empty_like(residuals), np.empty_like(residuals)
    for rows in np.array_split(np.arange(len(voted)), 1 + voted.size // 50_000):
        prior = _covariances(of_errors, error[rows])
        both = rated[rows, :, None] & rated[rows, None] | np.eye(len(overlap), dtype=bool)
        gain = np.linalg.solve(prior + _covariances(of_noise * both, variance[rows]), prior)
        mean[rows], left[rows] = np.einsum("nut,nu->nt", gain, residuals[rows]), np.einsum("nut,nut->nt", gain, prior)
    return Posterior(predicted + mean, np.where(rated, error - left, np.nan))


def _covariances(correlations: np.ndarray, variances: np.ndarray) -> np.ndarray:
    return correlations * np.sqrt(variances[:, :, None] * variances[:, None])


def _correlations(
    predicted: np.ndarray,
    residuals: np.ndarray,
    error: np.ndarray,
    variance: np.ndarray,
    rated: np.ndarray,
    overlap: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """[T, T] between the traits, of the prediction's errors and of the votes' noise.

    A rater who likes a face rates it up on every trait. So as far as the same people rated two traits, their noise
    is taken to be as correlated as the residuals are, and those traits then tell nothing about each other.
    """
    standard = residuals / np.sqrt(error + variance)
    signal, noise = (rated * np.sqrt(part / (error + variance)) for part in (error, variance))
    pairs = np.maximum(rated.T.astype(float) @ rated, 1)
    total, reach = standard.T @ standard / pairs, signal.T @ signal / pairs + 1e-9
    of_noise = overlap * total
    measured, trust = (total - of_noise * (noise.T @ noise) / pairs) / reach, pairs * reach**2
    # Few votes measure this poorly. Traits that are alike in the predictions tend to be alike in the errors.
    alike = np.nan_to_num((predicted - np.nanmean(predicted, 0)) / (np.nanstd(predicted, 0) + 1e-12))
    guess = _GUESS_SHARE * alike.T @ alike / pairs
    of_errors = (trust * measured + guess / _CORRELATION_ERROR**2) / (trust + 1 / _CORRELATION_ERROR**2)
    return _nearest_correlations(of_errors), _nearest_correlations(of_noise)


def _nearest_correlations(matrix: np.ndarray) -> np.ndarray:
    np.fill_diagonal(matrix, 1)
    values, vectors = np.linalg.eigh(matrix)
    matrix = vectors * np.maximum(values, _LEAST_EIGENVALUE) @ vectors.T
    return matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
