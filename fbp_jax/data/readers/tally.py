"""From single ratings, whatever their layout was, to a `Dataset`. V counts ratings."""

import dataclasses
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np

from fbp_jax.core.dataset import Dataset, Ratings, Scale, majority_class
from fbp_jax.core.errors import FbpError
from fbp_jax.data.readers.cells import factorise, fold, some, spell
from fbp_jax.data.readers.finder import Finder
from fbp_jax.data.readers.options import ReadOptions
from fbp_jax.data.readers.scales import check_range, make_scale, missing_codes

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class Entries:
    """Ratings as they were written. Texts are arrays of str objects."""

    layout: str
    image: np.ndarray  # [V] names
    value: np.ndarray  # [V] float; NaN where there is no rating
    rater: np.ndarray | None = None  # [V]
    weight: np.ndarray | None = None  # [V] votes that each entry stands for
    subject: np.ndarray | None = None  # [V]
    group: np.ndarray | None = None  # [V]
    split: np.ndarray | None = None  # [V]
    points: tuple[float, ...] = ()  # on the scale, even if nobody chose them
    notes: list[str] = field(default_factory=list)

    def take(self, kept: np.ndarray) -> Self:
        changes: dict = {name: v[kept] for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        return dataclasses.replace(self, **changes)


def count_votes(image: np.ndarray, value: np.ndarray, weight: np.ndarray, scale: Scale) -> np.ndarray:
    """[N, K] counts. A value between two classes is shared between them so that its mean is kept."""
    position = np.interp(value, scale.values, np.arange(len(scale)))
    lower = np.minimum(position.astype(int), len(scale) - 2)
    cell, size = image * len(scale) + lower, (image.max() + 1) * len(scale)
    upper_share = weight * (position - lower)
    counts = np.bincount(cell, weight - upper_share, size) + np.bincount(cell + 1, upper_share, size)
    return counts.reshape(-1, len(scale)).round(9)


def tally(
    entries: Entries,
    finder: Finder,
    options: ReadOptions,
    *,
    name: str = "table",
    ties: Literal["lower", "nearest_mean"] = "nearest_mean",
    must_find: bool = True,
) -> Dataset:
    """One row an image file, sorted by path, so that neither the layout nor the order of rows matters."""
    notes = list(entries.notes)
    entries = _rated(entries, options, notes)
    names, image = factorise(entries.image)
    paths, first, row = np.unique(
        finder.paths(names, notes, must_find=must_find), return_index=True, return_inverse=True
    )
    files, image = np.array(names)[first], row[image]
    about = {key: _per_image(key, getattr(entries, key), image, files) for key in ("subject", "group", "split")}
    kept = _without_repeats(entries, image, files, options, notes)
    entries, image = entries.take(kept), image[kept]

    weight = np.ones(len(image)) if entries.weight is None else entries.weight
    check_range(entries.value, options, notes, zero_is_named=0 in entries.points)
    used = np.append(entries.value, entries.points)
    scale = make_scale(used[np.isfinite(used) & ~np.isin(used, missing_codes(used, options))], options)
    votes = count_votes(image, entries.value, weight, scale)
    totals = np.bincount(image, weight)
    between = not np.isin(entries.value, scale.values).all()
    means = entries.layout == "means" or (entries.layout == "labels" and between)
    fewest, most = round(totals.min()), round(totals.max())
    each = f"{most:,} vote{'s' * (most > 1)}" if fewest == most else f"{fewest:,} to {most:,} votes"
    notes.append(f"Each image has {'a mean' if means else each}. The classes are {', '.join(scale.names)}.")
    if between:
        notes.append("A rating between two classes is shared between them; scores keep the exact values.")
    return Dataset(
        name=name,
        scale=scale,
        files=files,
        paths=paths,
        votes=votes.astype(np.float32),
        labels=majority_class(votes, scale, ties=ties),
        scores=np.bincount(image, weight * entries.value) / totals,
        kind="means" if means else "votes",
        subjects=about["subject"],
        groups=None if about["group"] is None else np.where(about["group"] == "", "unknown", about["group"]),
        split=about["split"],
        ratings=None if entries.rater is None else Ratings(image, entries.rater.astype(str), entries.value),
        notes=tuple(notes),
    )


def _rated(entries: Entries, options: ReadOptions, notes: list[str]) -> Entries:
    """The entries that hold a rating."""
    coded = np.isin(entries.value, codes := missing_codes(entries.value, options))
    if codes.size:
        notes.append(f"{coded.sum():,} cells with {', '.join(map(spell, codes))} are read as no rating.")
    kept = ~np.isnan(entries.value) & ~coded
    if not kept.any():
        raise FbpError("There are no ratings in the table. Is it the right column? See --rating-column.")
    if not kept.all() and (unrated := sorted(set(entries.image[~kept]) - set(entries.image[kept]))):
        notes.append(f"Left out, for want of any rating: {some(unrated)}.")
    return entries.take(kept)


def _per_image(key: str, texts: np.ndarray | None, image: np.ndarray, files: np.ndarray) -> np.ndarray | None:
    """[N] each image's subject, group or split, in one spelling. One of its rows is enough to say it."""
    if texts is None:
        return None
    distinct, codes = factorise(texts)
    spellings = {"": ""} | (SPLITS if key == "split" else {})
    values = np.array([spellings.setdefault(fold(text), text) for text in distinct])[codes]
    result, said = np.zeros(len(files), values.dtype), values != ""
    result[image[said]] = values[said]
    if (clash := np.flatnonzero(said & (result[image] != values))).size:
        row = image[clash[0]]
        raise FbpError(
            f"{files[row]} has more than one {key}: {some([values[clash[0]], result[row]])}. Give it one. "
            "If the column is not about the images, name it in --ignore-columns."
        )
    if key == "split" and (unknown := np.flatnonzero(~np.isin(result, ["train", "val", "test"]))).size:
        raise FbpError(
            f"The split of {files[unknown[0]]} is {some(result[unknown[:1]])}. Write train, val or test for "
            "every image, or name the column in --ignore-columns."
        )
    return result if said.any() else None


def _without_repeats(
    entries: Entries, image: np.ndarray, files: np.ndarray, options: ReadOptions, notes: list[str]
) -> np.ndarray:
    """[V] what counts. Repeats that all agree are copies of rows; if some differ, people rated twice."""
    if entries.rater is not None:
        raters, within = factorise(entries.rater)
        if "" in raters:  # Votes without a name may all be by different people.
            within = np.where(within == raters.index(""), len(raters) + np.arange(len(image)), within)
    elif entries.weight is not None:
        within = np.unique(entries.value, return_inverse=True)[1]
    elif entries.layout == "means" or options.layout == "labels":
        within = np.zeros_like(image)
    else:
        return np.ones(len(image), bool)
    _, from_end, pair = np.unique((image * (within.max() + 1) + within)[::-1], return_index=True, return_inverse=True)
    last = (len(image) - 1 - from_end)[pair[::-1]]
    kept = last == np.arange(len(image))
    if kept.all():
        return kept
    said = entries.value if entries.weight is None else entries.weight
    differ = said != said[last]
    example = files[image[np.argmax(differ if differ.any() else ~kept)]]
    repeats = f"Entries come more than once ({(~kept).sum():,} repeats, as for {example})"
    if options.repeats == "last" or not (options.repeats or differ.any()):
        notes.append(f"{repeats}. Only the last counts; --repeats all counts each.")
        return kept
    if not options.repeats and entries.rater is None:
        raise FbpError(f"{repeats}, with other values. Remove them, or pass --repeats last or --repeats all.")
    notes.append(f"{repeats}. Each counts; --repeats last keeps only the last.")
    return np.ones(len(image), bool)
