"""`review.csv`: decisions about images and raters, and the ratings that are left once they are applied."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from fbp_jax.core.dataset import Dataset, Ratings, factorise, labels_of
from fbp_jax.core.errors import FbpError, listing
from fbp_jax.core.sheets import write_csv
from fbp_jax.data.own_tables import as_written, read_own_table
from fbp_jax.data.ratings.tally import count_votes

log = logging.getLogger("fbp_jax")

COLUMNS = ("file", "rater", "trait", "decision")
KEEP, EXCLUDE, MORE_VOTES = DECISIONS = ("keep", "exclude", "more_votes")


class Subject(NamedTuple):
    """What a decision is about: an image's `file` or a `rater`, in one `trait` or, if that is empty, in all."""

    file: str = ""
    rater: str = ""
    trait: str = ""

    @classmethod
    def named(cls, file: str = "", rater: str = "", trait: str = "") -> Self:
        """With the names spelled as in the file."""
        return cls(*map(as_written, (file, rater, trait)))


Review = Mapping[Subject, str]


def read_review(path: Path) -> dict[Subject, str]:
    review = {}
    for line, row in read_own_table(path, COLUMNS):
        if bool(row["file"]) == bool(row["rater"]):
            raise FbpError(f"{path}, line {line} must name either a file or a rater.")
        if (decision := row["decision"].strip().lower()) not in DECISIONS:
            raise FbpError(f"{path}, line {line}: {row['decision']!r} is not one of {', '.join(DECISIONS)}.")
        review[Subject.named(row["file"], row["rater"], row["trait"])] = decision
    return review


def write_review(path: Path, review: Review) -> None:
    write_csv(path, COLUMNS, (subject._asdict() | {"decision": decision} for subject, decision in review.items()))


def apply_review(traits: Sequence[Dataset], review: Review) -> list[Dataset]:
    """Each trait without its excluded images and raters."""
    reviewed, unmatched = [], {subject for subject, decision in review.items() if decision == EXCLUDE}
    excluded = frozenset(unmatched)
    for data in traits:
        own = [subject for subject in excluded if subject.trait in ("", as_written(data.trait))]
        out_files, files = _among(data.files, {subject.file for subject in own})
        out_votes, raters = _among(data.ratings.rater if data.ratings else (), {subject.rater for subject in own})
        unmatched -= {subject for subject in own if subject.file in files or subject.rater in raters}
        kept = _without(data, out_files, out_votes)
        note = f"Left out by the review: {len(data) - len(kept):,} of the images and {len(raters):,} of the raters."
        log.info("%s%s", f"{data.trait}: " if len(traits) > 1 else "", note)
        reviewed.append(dataclasses.replace(kept, notes=(*kept.notes, note)))
    if unmatched:
        names = sorted(" ".join(filter(None, subject)) for subject in unmatched)
        log.warning("The review excludes these, but the data does not have them:\n%s", listing(map(repr, names)))
    return reviewed


def _among(names: Iterable[str], wanted: set[str]) -> tuple[np.ndarray, set[str]]:
    """A mask of the names that are wanted, and those of the wanted that occur."""
    distinct, place = factorise(names)
    written = [as_written(name) for name in distinct]
    found = wanted.intersection(written) - {""}
    return np.array([name in found for name in written], bool)[place], found


def _without(data: Dataset, out_files: np.ndarray, out_votes: np.ndarray) -> Dataset:
    """The masks are over the images and over the single votes. An image that loses all its votes goes too."""
    kept = ~out_files
    if data.ratings is not None and out_votes.any():
        left = Ratings(*(column[~out_votes] for column in vars(data.ratings).values()))
        kept &= np.isin(np.arange(len(data)), left.image)
        data = dataclasses.replace(data, ratings=left)
    if not kept.any():
        raise FbpError("The review excludes every image, or every rater, so nothing is left to train on.")
    data = data.take(np.flatnonzero(kept))
    if data.ratings is None or not out_votes.any():
        return data
    image, value = data.ratings.image, data.ratings.value
    votes = count_votes(image, value, np.ones(len(image)), data.scale).astype(np.float32)
    scores = np.bincount(image, value) / np.bincount(image)
    # An image whose votes are the same keeps its label, since a known dataset may break ties its own way.
    labels = np.where((votes == data.votes).all(1), data.labels, labels_of(votes, scores, data.scale))
    return dataclasses.replace(data, votes=votes, scores=scores, labels=labels)
