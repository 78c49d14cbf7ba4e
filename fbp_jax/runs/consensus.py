"""`consensus.csv`: the best estimate of each rated image, and what its votes were worth."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fbp_jax.core.dataset import Dataset
from fbp_jax.maths import consensus
from fbp_jax.maths.calibration import Z
from fbp_jax.maths.votes import overlap, vote_table, weigh

COLUMNS = ("file", "trait", "votes", "mean_rating", "consensus", "consensus_low", "consensus_high", "next_vote")

_LEARNING_EXPONENT = 0.4  # The ridge's own error falls about as this power of the evidence, on SCUT-FBP5500.

Arrays = Mapping[str, np.ndarray]


def estimate(
    traits: Sequence[Dataset],
    rows: Sequence[np.ndarray],
    predictions: Sequence[np.ndarray],
    fitted: Sequence[Mapping[str, Any]],
    *,
    raters: bool,
) -> list[Arrays]:
    """For each trait: its images' `rows` among all, their held-out `predictions`, and the prior's vote model."""
    tables = [vote_table(data, raters=raters) for data in traits]
    evidence = [
        weigh(t, p.astype(float), float(f["guess"])) for t, p, f in zip(tables, predictions, fitted, strict=True)
    ]
    columns = np.full((4, max(own[-1] for own in rows) + 1, len(traits)), np.nan)
    for t, each in enumerate(evidence):
        columns[:, rows[t], t] = np.broadcast_arrays(predictions[t], each.error, each.mean, each.variance)
    # Means do not say who voted, and one panel often rates every trait.
    of_means = np.array([data.kind == "means" for data in traits])
    shared = np.where(of_means[:, None] | of_means, 1, overlap(tables, rows)) if len(traits) > 1 else np.ones((1, 1))
    posterior = consensus.combine(columns[0], columns[1], columns[2], columns[3], shared)
    return [
        {
            "mean": posterior.mean[own, t],
            "variance": posterior.variance[own, t],
            "shared": np.array(each.shared),
            "noise": each.noise,
            "own_variance": each.variance,
            "error": np.array(each.error),
            "learnable": np.minimum(fitted[t]["variance"], 0.8 * each.error),
        }
        for t, (own, each) in enumerate(zip(rows, evidence, strict=True))
    ]


def table(data: Dataset, found: Arrays) -> Iterator[dict[str, Any]]:
    variance, reach = found["variance"], Z * np.sqrt(found["variance"] + found["shared"])
    mean, low, high = ((found["mean"] + side * reach).clip(*data.score_range).tolist() for side in (0, -1, 1))
    gain = variance**2 / (variance + found["noise"])  # by how much one more vote would lower the variance
    ranks = np.argsort(np.argsort(-gain, kind="stable")) + 1
    votes = [None] * len(data) if data.kind == "means" else data.panel_sizes.tolist()
    columns = (data.files, [data.trait] * len(data), votes, data.scores.tolist(), mean, low, high, ranks.tolist())
    return (dict(zip(COLUMNS, row, strict=True)) for row in zip(*columns, strict=True))


def summarise(data: Dataset, found: Arrays) -> dict[str, Any]:
    """The root mean square errors that the model expects, against the mean of the whole population of raters."""
    error, learnable, own = float(found["error"]), float(found["learnable"]), found["own_variance"]
    variance, shared, rest = found["variance"].mean(), float(found["shared"]), error - learnable

    def expected(votes: float, images: float) -> dict[str, float]:
        noise_ratio = (rest + own.mean() / votes) / (rest + own.mean()) / images
        then = rest + learnable * noise_ratio**_LEARNING_EXPONENT
        ratio = (1 / (1 / then + votes / own)).mean() / (1 / (1 / error + 1 / own)).mean()
        return {"score": (then + shared) ** 0.5, "consensus": float(variance * ratio + shared) ** 0.5}

    errors = {"now": expected(1, 1), "twice_the_votes": expected(2, 1), "twice_the_images": expected(1, 2)}
    if data.kind == "means":
        return {"rmse": errors}
    votes = {"votes": float(data.panel_sizes.mean()), "worth": float(found["noise"].mean() / (variance + shared))}
    return votes | {"rmse": errors}
