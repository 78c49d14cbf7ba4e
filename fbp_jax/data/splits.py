"""Which images train, which validate and which test."""

import logging
from dataclasses import dataclass

import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Dataset
from fbp_jax.core.errors import FbpError, listing
from fbp_jax.settings.config import flatten
from fbp_jax.settings.keys import KEYS

log = logging.getLogger("fbp_jax")

FINAL = "final"  # the model that a run predicts with; cross-validation adds "fold1", "fold2", ...
_FOLDS = 5
FEWEST_TRAINING_IMAGES = 10
_TINY_CLASS = 5


@dataclass(frozen=True)
class Split:
    """Rows of the dataset, for one model."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray

    @property
    def known(self) -> np.ndarray:
        """The rows whose ratings the model may use."""
        return np.union1d(self.train, self.val)


def units(count: int, *pairs: np.ndarray, subjects: np.ndarray | None = None) -> np.ndarray:
    """[count] the first of the rows that each row is linked to, by `pairs` [n, 2] of rows or by a subject."""
    from scipy.sparse import coo_array, csgraph

    if subjects is not None:
        pairs += (equal_pairs(subjects)[subjects != ""],)
    links = np.concatenate([np.zeros((0, 2), int), *pairs])
    graph = coo_array((np.ones(len(links)), tuple(links.T)), shape=(count, count))
    return equal_pairs(csgraph.connected_components(graph, directed=False)[1])[:, 1]


def equal_pairs(values: np.ndarray) -> np.ndarray:
    """[N, 2] each row, and the first row that has its value."""
    _, first, member = np.unique(values, return_index=True, return_inverse=True)
    return np.column_stack([np.arange(len(values)), first[member]])


def spaced(rows: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of the rows, evenly spread."""
    return rows[:: max(1, -(-len(rows) // most))]


def count_linked(unit: np.ndarray) -> int:
    """How many rows share their unit with another."""
    return int((np.bincount(unit)[unit] > 1).sum())


def stratified_sample(
    rows: np.ndarray, share: float, labels: np.ndarray, unit: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """About `share` of each class among `rows`, rounded down, taken in whole units."""
    classes = labels.max() + 1
    wanted = np.floor(np.bincount(labels[rows], minlength=classes) * share + 1e-9)
    member = np.unique(unit[rows], return_inverse=True)[1]
    counts = np.zeros((member.max() + 1, classes))
    np.add.at(counts, (member, labels[rows]), 1)
    taken = np.zeros(len(counts), bool)
    for candidate in rng.permutation(len(counts)):
        adds = counts[candidate]
        if adds @ adds < 2 * adds @ wanted:  # It brings the counts nearer to those wanted.
            wanted -= adds
            taken[candidate] = True
    return rows[taken[member]]


def partition(
    rows: np.ndarray, count: int, labels: np.ndarray, unit: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """`rows` in `count` stratified parts of whole units."""
    parts = []
    for left in range(count, 1, -1):
        parts.append(stratified_sample(rows, 1 / left, labels, unit, rng))
        rows = np.setdiff1d(rows, parts[-1])
        if not len(parts[-1]) or not len(rows):
            raise FbpError(f"There are too few distinct images or subjects to make {count} folds.")
    return [*parts, rows]


def make_splits(dataset: Dataset, unit: np.ndarray, config: ConfigDict) -> dict[str, Split]:
    """The split of each model that the run trains, with `FINAL` last."""
    settings, rows = config.data, np.arange(len(dataset))
    rng = np.random.default_rng([config.seed, 1])
    nothing = val = rows[:0]
    tests = {}
    if settings.test_share == 0:
        tests[FINAL] = nothing
    elif dataset.split is not None:
        val, test = rows[dataset.split == "val"], rows[dataset.split == "test"]
        if not len(test) and len(val):
            log.info("The split has no test rows, so its validation rows are held out as the test.")
            val, test = nothing, val
        tests[FINAL] = test
    elif settings.fold or settings.split.startswith("official"):
        name = f"fold{settings.fold}" if settings.fold else settings.split
        if name in dataset.official:
            tests[FINAL] = rows[dataset.official[name]]
            val = rows[dataset.official[f"{name}_val"]] if f"{name}_val" in dataset.official else nothing
        elif settings.fold and dataset.name != "scut5500":
            tests[FINAL] = partition(rows, _FOLDS, dataset.labels, unit, rng)[settings.fold - 1]
        else:
            source = "CelebA's list_eval_partition" if name == "official" else "SCUT-FBP5500's train_test_files"
            raise FbpError(f"This data has no list for the split {name}; {source} has.")
    elif settings.split == "cross_validation" or (
        settings.split == "auto" and len(rows) < settings.cross_validate_below
    ):
        parts = partition(rows, _FOLDS, dataset.labels, unit, rng)
        tests = {f"fold{number}": part for number, part in enumerate(parts, 1)} | {FINAL: nothing}
    else:
        tests[FINAL] = stratified_sample(rows, settings.test_share, dataset.labels, unit, rng)
        if not len(tests[FINAL]):
            raise FbpError(
                "There are too few distinct images or subjects to hold any out. Raise data.test_share, "
                "or train on everything with --config.data.test_share=0."
            )

    splits, val_share = {}, settings.val_share if KEYS["data.val_share"].is_used(flatten(config)) else 0
    for name, test in tests.items():
        known = np.setdiff1d(rows, test)
        if len(known) - len(val) < FEWEST_TRAINING_IMAGES:
            raise FbpError(
                f"Only {len(known) - len(val)} images are left to train on; "
                f"{FEWEST_TRAINING_IMAGES} are needed, and 100 or more for a useful model."
            )
        held = val if len(val) else stratified_sample(known, val_share, dataset.labels, unit, rng)
        splits[name] = Split(np.setdiff1d(known, held), held, test)
    return splits


def leaked_rows(unit: np.ndarray, split: Split) -> np.ndarray:
    """The held-out rows that have a copy or their subject on another side."""
    in_val = split.val[np.isin(unit[split.val], unit[split.train])]
    return np.union1d(in_val, split.test[np.isin(unit[split.test], unit[split.known])])


def check_split(dataset: Dataset, unit: np.ndarray, split: Split, *, of_classes: bool = True) -> None:
    """Warn of what will spoil the figures, and refuse a split with nothing to learn from."""
    if len(leaked := leaked_rows(unit, split)):
        log.warning(
            "In the split given with the data, %d held-out images have a copy or their subject on the other "
            "side, which flatters the figures:\n%s",
            len(leaked),
            listing(dataset.files[leaked], 5),
        )
    counts = np.bincount(dataset.labels[split.train], minlength=len(dataset.scale))
    if np.count_nonzero(counts) < 2 and np.ptp(dataset.scores[split.train]) == 0:
        raise FbpError("Every training image has the same rating, so there is nothing to learn.")
    tiny = [f"{name} ({n})" for name, n in zip(dataset.scale.names, counts, strict=True) if n < _TINY_CLASS]
    if tiny and of_classes:
        log.warning("These classes have few or no training images, and will seldom be predicted: %s.", ", ".join(tiny))


def take_split(split: Split, rows: np.ndarray) -> Split:
    """The split of a dataset that has only these rows, in rising order."""
    return Split(*(np.flatnonzero(np.isin(rows, part)) for part in vars(split).values()))
