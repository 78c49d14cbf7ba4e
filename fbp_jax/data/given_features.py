"""A dataset whose images are known only by the rows of a features file."""

import dataclasses
from collections import Counter
from pathlib import Path

import numpy as np

from fbp_jax.core.dataset import Dataset
from fbp_jax.core.errors import FbpError, listing
from fbp_jax.data.feature_file import EMBEDDING_WIDTH, FeatureFile, as_path, read_features
from fbp_jax.data.ratings.cells import some
from fbp_jax.data.ratings.listed import ListedFinder

_NARROWEST = 4  # columns that `maths.novelty` needs. Zeros make up for those that a file lacks.

Scaling = dict[str, np.ndarray]  # each column's `centre` and `spread`; a run keeps it in a backbone's place


def match_features(dataset: Dataset, path: str, *, skip_missing: bool) -> tuple[Dataset, FeatureFile]:
    """The images that have features, and the file's rows for them."""
    given = read_features(path)
    places = {as_path(name): row for row, name in enumerate(given.names)}
    finder = ListedFinder([*places], "", Path(path).parent)
    fitting = [[image] if image in places else finder.matches(image) for image in dataset.paths.tolist()]
    claims, faults = Counter(found[0] for found in fitting if len(found) == 1), {}
    for row, found in enumerate(fitting):
        if len(found) != 1:
            faults[row] = f"could be any of {some(found)}" if found else "no row"
        elif claims[found[0]] > 1:
            faults[row] = f"{found[0]!r} fits another image too"
    good, notes = np.setdiff1d(np.arange(len(dataset)), [*faults]).astype(int), []
    if faults:
        which = listing(f"{dataset.files[row]}: {fault}" for row, fault in faults.items())
        text = f"{len(faults):,} of {len(dataset):,} images have no features of their own in {path}:\n{which}"
        if not skip_missing or not len(good):
            raise FbpError(f"{text}\nPut them right, or go on without them with --skip-missing.")
        dataset, notes = dataset.take(good), [f"Left out, since {text}"]
    rows = [places[fitting[row][0]] for row in good]
    notes.append(f"Each image is known by {given.values.shape[1]:,} features, from {path}.")
    own = FeatureFile([given.names[row] for row in rows], given.values[rows], given.copy_of[rows])
    return dataclasses.replace(dataset, notes=(*dataset.notes, *notes)), own


def fit_scaling(values: np.ndarray) -> Scaling:
    """What brings features [N, D] of any unit and offset within the reach of float32 arithmetic."""
    with np.errstate(over="ignore"):
        as_from_backbone = values.shape[1] >= EMBEDDING_WIDTH and np.array_equal(values.astype(np.float16), values)
    if as_from_backbone:  # These stay as they are, so that they give just what their photos would.
        return {"centre": np.zeros(values.shape[1]), "spread": np.ones(values.shape[1])}
    columns = values.astype(np.float64)
    size = np.abs(columns).max(0).clip(np.finfo(float).tiny)
    columns /= size  # or their squares might overflow
    spread = columns.std(0)
    return {"centre": size * columns.mean(0), "spread": np.where(spread > 0, size * spread, np.inf)}


def rescale(scaling: Scaling, values: np.ndarray) -> np.ndarray:
    """[N, D] float32. A column that was constant in training becomes 0."""
    check_width(values, len(scaling["centre"]))
    scaled = ((values - scaling["centre"]) / scaling["spread"]).astype(np.float32)
    return np.pad(scaled, ((0, 0), (0, max(0, _NARROWEST - scaled.shape[1]))))


def check_width(values: np.ndarray, width: int) -> None:
    if values.shape[1] != width:
        raise FbpError(
            f"The run was trained on {width:,} features an image, and these are {values.shape[1]:,}. "
            "Make them with the same model."
        )
