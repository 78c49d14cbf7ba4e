"""The ridge's inputs: frozen features, and the products of their leading principal components.

The products let what matters in a face depend on the kind of face. They bring most of a kernel method's gain,
without its need to keep every training face's features in the run.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

_SAMPLE = 2560  # rows that the spreads and the components are estimated from, unless the components need more
_ROWS_A_COMPONENT = 40  # With fewer, a component would be much larger in those rows than in new ones.
_PRODUCTS = 0.3  # the weight of the kernel's squared term beside its linear one


def fit(features: np.ndarray, rows: np.ndarray, components: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The variables of `expand`, and a factor for each of its columns that puts them on one scale."""
    from scipy.linalg import eigh

    size = min(len(rows), max(_SAMPLE, components * _ROWS_A_COMPONENT))
    sample = features[rows[np.arange(size) * len(rows) // size]].astype(np.float32)
    mean, variance = sample.mean(0), sample.var(0)
    factor = (len(mean) * (variance + 1e-4 * variance.mean() + 1e-12)) ** -0.5
    count = min(components, len(sample) // _ROWS_A_COMPONENT, len(mean))
    if not count:
        return {}, factor
    sample = (sample - mean) * factor
    vectors = eigh(sample @ sample.T, subset_by_index=(len(sample) - count, len(sample) - 1))[1]
    axes = np.linalg.qr(sample.T @ vectors)[0] * factor[:, None]
    first, second = np.triu_indices(count)
    of_products = np.sqrt(_PRODUCTS * np.where(first == second, 1, 2), dtype=np.float32)
    return {"mean": mean, "axes": axes}, np.concatenate([factor, of_products])


def expand(variables: Mapping[str, Any], features: Any) -> Any:
    """Features [B, D] followed by each product of two components, as NumPy's arrays or as JAX's."""
    if "axes" not in variables:
        return features
    along = (features - variables["mean"]) @ variables["axes"]
    first, second = np.triu_indices(along.shape[1])
    return features.__array_namespace__().concat([features, along[:, first] * along[:, second]], axis=1)
