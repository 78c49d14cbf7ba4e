"""From single ratings, whatever their layout was, to a `Dataset`. V counts ratings, and N images."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from fbp_jax.core.dataset import Dataset, Ratings, Scale, Ties, factorise, labels_of
from fbp_jax.core.errors import FbpError
from fbp_jax.data.ratings.cells import fold, number, one_spelling, some, spell
from fbp_jax.data.ratings.evidence import pair_codes
from fbp_jax.data.ratings.finder import Finder
from fbp_jax.data.ratings.scales import check_range, is_missing_code, make_scale
from fbp_jax.settings.reading import ReadOptions, items

SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")
FOLDER = "folder"  # as a group column that the table lacks, it is each image's folder
_MOST_VOTES = 20_000_000  # counts are not spelled out as single votes beyond this


@dataclass
class Votes:
    """Ratings as they were written. Texts are arrays of str objects."""

    layout: str
    image: np.ndarray  # [V] names
    value: np.ndarray  # [V] float
    row: np.ndarray  # [V] where each stands in its table or list
    rater: np.ndarray | None = None  # [V] names; "" is unknown
    weight: np.ndarray | None = None  # [V] votes that each stands for
    about: dict[str, np.ndarray] = field(default_factory=dict)  # [V] the image's "subject" and "split"
    groups: dict[str, np.ndarray] = field(default_factory=dict)  # [V] by heading
    trait: str = ""
    classes: list[float] = field(default_factory=list)  # ratings with a column or folder, even if nobody chose them
    anchored: list[float] = field(default_factory=list)  # ratings written with words, as "7 - very attractive"
    notes: list[str] = field(default_factory=list)

    def take(self, kept: np.ndarray) -> Self:
        rows = slice(None) if kept.all() else kept
        changes: dict = {name: v[rows] for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        about, groups = ({key: v[rows] for key, v in columns.items()} for columns in (self.about, self.groups))
        return dataclasses.replace(self, **changes, about=about, groups=groups)


def is_split(names: list[str]) -> bool:
    """Whether tables of these names are the sides of a split."""
    sides = [SPLITS.get(name.lower()) for name in names]
    return "train" in sides and all(sides) and 1 < len(sides) == len(set(sides))


def count_votes(image: np.ndarray, value: np.ndarray, weight: np.ndarray, scale: Scale) -> np.ndarray:
    """[N, K] counts. A value between two classes is shared between them so that its mean is kept."""
    position = np.interp(value, scale.values, np.arange(len(scale)))
    lower = np.minimum(position.astype(np.int32), len(scale) - 2)
    cell, size = image * len(scale) + lower, (image.max() + 1) * len(scale)
    upper_share = weight * (position - lower)
    counts = np.bincount(cell, weight - upper_share, size) + np.bincount(cell + 1, upper_share, size)
    return counts.reshape(-1, len(scale)).round(9)


def tally(
    votes: Votes, finder: Finder, options: ReadOptions, name: str = "table", ties: Ties = "nearest_mean"
) -> Dataset:
    """One row an image file, sorted by path, so that neither the layout nor the order of rows matters."""
    notes = list(votes.notes)
    if (coded := is_missing_code(votes.value, options)).any():
        codes = some(map(spell, np.unique(votes.value[coded])))
        notes.append(f"Left out {coded.sum():,} cells that mean no rating: {codes}.")
    if not len((votes := votes.take(~coded)).value):
        raise FbpError("There are no ratings in the table. Is it the right column? See --rating-column.")
    names, image = factorise(votes.image)
    if name == "table" and not any(map(finder.matches, names)):
        raise FbpError(f"{finder.nothing_found}. {finder.none_found(names)}, or their column with --image-column.")
    found = np.array(finder.paths(names, notes, skip_unclear=options.skip_missing), object)
    paths, first, place = np.unique(found, return_index=True, return_inverse=True)
    skipped = int(paths[0] == "")  # The names that were skipped sort first.
    paths, files, image = paths[skipped:], names[first[skipped:]], place.astype(np.int32)[image] - skipped
    votes, image = votes.take(image >= 0), image[image >= 0]
    about = {key: _per_image(key, texts, image, files) for key, texts in votes.about.items()}
    groups = {key: _per_image("group", texts, image, files) for key, texts in votes.groups.items()}
    if FOLDER in items(options.group_column):
        groups.setdefault(FOLDER, np.array([Path(path).parent.name for path in paths]))
    groups = {key: np.where(column == "", "unknown", column) for key, column in groups.items() if any(column)}
    kept = _without_repeats(votes, image, files, options, notes)
    votes, image = votes.take(kept), image[kept]

    weight = np.ones(len(image), np.int8) if votes.weight is None else votes.weight
    if options.scale or not votes.classes:
        check_range(image, votes.value, votes.anchored, options)
    used = np.union1d(votes.value, votes.classes)
    scale = make_scale(used[~is_missing_code(used, options)], options)
    counts, totals = count_votes(image, votes.value, weight, scale), np.bincount(image, weight)
    scores = np.bincount(image, weight * votes.value) / totals
    means = votes.layout == "means" or (votes.layout == "labels" and not np.isin(used, scale.values).all())
    each = " to ".join(dict.fromkeys(f"{round(total):,}" for total in (totals.min(), totals.max())))
    amount = "Each image has a mean" if means else f"{round(totals.sum()):,} votes in all, {each} an image"
    notes.append(f"{amount}. The classes are {', '.join(scale.names)}. The first file is {paths[0]}.")
    singles = [image, np.full(len(image), "", object) if votes.rater is None else votes.rater, votes.value]
    known = not means and not (weight % 1).any() and totals.sum() <= max(_MOST_VOTES, len(image))
    if known and votes.weight is not None:
        singles = [column.repeat(weight.astype(int)) for column in singles]
    return Dataset(
        name=name,
        scale=scale,
        files=files,
        paths=paths,
        votes=counts.astype(np.float32),
        labels=labels_of(counts, scores, scale, ties),
        scores=scores,
        kind="means" if means else "votes",
        trait=votes.trait,
        subjects=about["subject"] if any(about.get("subject", ())) else None,
        groups=np.stack([*groups.values()], 1) if len(groups) > 1 else next(iter(groups.values()), None),
        group_columns=tuple(groups),
        split=about.get("split"),
        ratings=Ratings(*singles) if known else None,
        notes=tuple(notes),
    )


def _per_image(key: str, texts: np.ndarray, image: np.ndarray, files: np.ndarray) -> np.ndarray:
    """[N] each image's subject, group or split, in one spelling. One of its rows is enough to say it."""
    distinct, codes = factorise(texts)
    spelled = one_spelling("" if np.isnan(number(text)) else text for text in distinct)
    values = np.array([SPLITS.get(fold(text), text) for text in spelled] if key == "split" else spelled, object)[codes]
    result, said = np.full(len(files), "", object), values != ""
    result[image[said]] = values[said]
    advice = "If the column is not about the images, name it in --ignore-columns."
    if (clash := np.flatnonzero(said & (result[image] != values))).size:
        row = image[clash[0]]
        raise FbpError(f"{files[row]} has more than one {key}: {some([values[clash[0]], result[row]])}. {advice}")
    if key == "split" and (odd := [row for row, side in enumerate(result) if side not in SPLITS]):
        raise FbpError(f"The split of {files[odd[0]]} is {result[odd[0]]!r}, not train, val or test. {advice}")
    return result.astype(str)


def _without_repeats(
    votes: Votes, image: np.ndarray, files: np.ndarray, options: ReadOptions, notes: list[str]
) -> np.ndarray:
    """[V] what counts. Repeats that all agree are copies of rows; if some differ, people rated twice."""
    everything = np.ones(len(image), bool)
    if votes.weight is not None:
        within = np.unique(votes.value, return_inverse=True)[1]
    elif votes.layout == "means" or options.layout == "labels":
        within = np.zeros_like(image)
    elif votes.rater is not None:  # Votes without a name may all be by different people.
        within = np.where(votes.rater == "", len(image) + np.arange(len(image)), factorise(votes.rater)[1])
    else:
        return everything
    order = np.argsort(key := pair_codes(image, within), kind="stable")
    again = np.flatnonzero(np.diff(key[order]) == 0)
    if not len(again):
        return everything
    said = votes.value if votes.weight is None else votes.weight
    earlier, differ = order[again], said[order[again]] != said[order[again + 1]]
    repeats = f"Ratings come more than once ({len(again):,} repeats, as for {files[image[earlier[differ.argmax()]]]})"
    if options.repeats == "last" or not (options.repeats or differ.any()):
        notes.append(f"{repeats}. Only the last counts; --repeats all counts each.")
        everything[earlier] = False
    elif not options.repeats and (votes.rater is None or votes.layout in ("means", "counts")):
        raise FbpError(f"{repeats}, with other values. Pass --where, --repeats last or --repeats all.")
    else:
        notes.append(f"{repeats}. Each counts; --repeats last keeps only the last.")
    return everything
