"""Finding one person's photos from a sitting, such as a neutral and a smiling one, by their features."""

import numpy as np

MOST_IMAGES = 20_000  # Every pair is compared.
_FEWEST_IMAGES = 30
_SAMPLE = 1000  # images that the main directions are estimated from
_DIRECTIONS = 40
_NEIGHBOUR = 10
_SAME_PERSON = 0.66  # times the distance to that neighbour
_COMMON = 0.1  # of the images
_FEWEST_FEATURES = 64  # In a narrow space, chance alone puts many pairs that near.


def find_lookalikes(features: np.ndarray) -> np.ndarray:
    """[pairs, 2] rows that are far nearer to each other than to their other neighbours.

    A few strangers pass that test too, for instance if they alone wear the same hat. So no pair is given unless
    pairs are common, as they are in a set that has several photos of each person.
    """
    nothing = np.zeros((0, 2), int)
    if not _FEWEST_IMAGES <= len(features) <= MOST_IMAGES or features.shape[1] < _FEWEST_FEATURES:
        return nothing
    points = _without_main_directions(features.astype(np.float32))
    points /= np.linalg.norm(points, axis=1, keepdims=True) + 1e-9
    nearest, distances = [], []
    for start in range(0, len(points), 1024):
        apart = 1 - points[start : start + 1024] @ points.T
        np.fill_diagonal(apart[:, start:], np.inf)
        nearest.append(np.argpartition(apart, _NEIGHBOUR - 1, axis=1)[:, :_NEIGHBOUR].copy())
        distances.append(np.take_along_axis(apart, nearest[-1], axis=1))
    others, apart = np.concatenate(nearest), np.concatenate(distances)
    usual = apart.max(1)
    alike = apart < _SAME_PERSON * np.minimum(usual[:, None], usual[others])
    return np.column_stack([np.nonzero(alike)[0], others[alike]]) if alike.any(1).mean() >= _COMMON else nothing


def _without_main_directions(features: np.ndarray) -> np.ndarray:
    """Standardised, and damped where many images vary together: in sex, age and expression, not in identity."""
    features = (features - features.mean(0)) / (features.std(0) + 1e-6)
    _, spread, axes = np.linalg.svd(features[:: -(-len(features) // _SAMPLE)], full_matrices=False)
    floor = spread[min(_DIRECTIONS, len(spread) // 3)] + 1e-9
    return features - (features @ axes.T * (1 - floor / np.hypot(spread, floor))) @ axes
