"""Keeping a few of each image's votes, to see what the rest would have added."""

import dataclasses

import numpy as np

from fbp_jax.core.dataset import Dataset, Ratings, labels_of
from fbp_jax.core.errors import FbpError
from fbp_jax.data.ratings.tally import count_votes


def thin_votes(dataset: Dataset, keep: int, seed: int) -> Dataset:
    """The dataset as if each image had only `keep` of its votes, drawn without replacement."""
    if not keep:
        return dataset
    rng, values, cast = np.random.default_rng([seed, 2]), np.asarray(dataset.scale.values), dataset.ratings
    on_points = dataset.kind == "votes" and (dataset.votes % 1 == 0).all()
    if on_points and np.allclose(dataset.histograms @ values, dataset.scores, atol=1e-3):
        # Drawn from the counts, so that a seed gives the same votes whatever their layout and order.
        counts = dataset.votes.round().astype(int)
        votes = np.array([rng.multivariate_hypergeometric(c, min(keep, c.sum())) for c in counts])
        scores = votes @ values / votes.sum(1)
        if cast is not None:
            cast = _some(cast, cast.image * len(values) + dataset.scale.nearest(cast.value), votes.ravel(), rng)
    elif cast is not None:
        cast = _some(cast, cast.image, np.full(len(dataset), keep), rng)
        votes = count_votes(cast.image, cast.value, np.ones(len(cast.image)), dataset.scale)
        scores = np.bincount(cast.image, cast.value) / np.bincount(cast.image)
    else:
        raise FbpError("data.votes_per_image needs single votes, not means or shares.")
    labels = labels_of(votes, scores, dataset.scale)
    return dataclasses.replace(dataset, votes=votes.astype(np.float32), labels=labels, scores=scores, ratings=cast)


def _some(cast: Ratings, cell: np.ndarray, wanted: np.ndarray, rng: np.random.Generator) -> Ratings:
    """A random `wanted[c]` of the votes in each cell c."""
    order = np.lexsort((rng.random(len(cell)), cell))
    rank = np.arange(len(cell)) - np.searchsorted(cell[order], cell[order])
    kept = np.sort(order[rank < wanted[cell[order]]])
    return Ratings(cast.image[kept], cast.rater[kept], cast.value[kept])
