"""How unlike the training images a picture is, from the prior's pooled features."""

import numpy as np

_COMPONENTS = 32
_MARGIN = 1.5  # times the distance that 99% of held-out training images stay within


def fit(embeddings: np.ndarray, unit: np.ndarray) -> dict[str, np.ndarray]:
    """A Gaussian with a few principal axes, fitted to half of [N, F], and a limit set on the other half."""
    member = np.unique(unit, return_inverse=True)[1]
    odd = (member if member.any() else np.arange(len(unit))) % 2 == 1  # Copies and subjects stay in one half.
    fitted, held = embeddings[~odd].astype(np.float64), embeddings[odd]
    centre = fitted.mean(0)
    _, singular, axes = np.linalg.svd(fitted - centre, full_matrices=False)
    count = min(_COMPONENTS, len(singular) // 4)
    variances = singular**2 / len(fitted) + 1e-12
    floor = variances[count:].sum() / (len(centre) - count)
    model = {
        "centre": centre,
        "axes": axes[:count],
        "variances": variances[:count] + floor,
        "floor": np.array(floor),
    }
    return model | {"limit": np.array(_MARGIN * np.quantile(_distance(model, held), 0.99))}


def strangeness(model: dict[str, np.ndarray], embeddings: np.ndarray) -> np.ndarray:
    """[N] above 1 for a picture unlike the training images."""
    return _distance(model, embeddings) / (model["limit"] + 1e-12)


def _distance(model: dict[str, np.ndarray], embeddings: np.ndarray) -> np.ndarray:
    offsets = embeddings - model["centre"]
    along = offsets @ model["axes"].T
    across = ((offsets - along @ model["axes"]) ** 2).sum(1)
    return np.sqrt((along**2 / model["variances"]).sum(1) + across / model["floor"])
