"""An account of the data as it was read."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fbp_jax.core.dataset import Dataset
from fbp_jax.data.prepare import Prepared

_OWN = ("file", "path", "trait", "votes", "mean_rating")
_TAKEN = (*_OWN, "class", "score", "score_low", "score_high", "label", "fold", "warning")


def notes(whole: Dataset, traits: Sequence[Dataset]) -> list[str]:
    """With several traits, a note that not all of them share is named for its trait."""
    if len(traits) == 1:
        return [*whole.notes]
    shared = [note for note in traits[0].notes if all(note in data.notes for data in traits)]
    return [*shared, *(f"{data.trait}: {n}" for data in traits for n in data.notes if n not in shared), *whole.notes]


def as_text(whole: Dataset, traits: Sequence[Dataset]) -> str:
    lines = [*notes(whole, traits), f"{len(whole):,} images."]
    for data in traits:
        counts, name = data.class_counts, f"{data.trait}: " if len(traits) > 1 else ""
        lines.append(f"{name}Images in classes {' / '.join(counts)}: {' / '.join(f'{n:,}' for n in counts.values())}")
    return "\n".join(lines)


def as_json(whole: Dataset, traits: Sequence[Dataset]) -> str:
    each = {data.trait: {"images": len(data), "class_counts": data.class_counts} for data in traits}
    facts = {"images": len(whole), "traits": each} if len(traits) > 1 else each[traits[0].trait]
    return json.dumps({"name": whole.name, **facts, "notes": notes(whole, traits)})


def group_headings(dataset: Dataset) -> list[str]:
    return [f"group {name}" if name in _TAKEN else name for name in dataset.groups_by_column]


def about_images(dataset: Dataset, rows: np.ndarray) -> Iterator[dict[str, Any]]:
    """Each image's number of votes, their mean, and its groups."""
    votes = [None] * len(rows) if dataset.kind == "means" else dataset.panel_sizes[rows].tolist()
    columns = [votes, dataset.scores[rows].tolist(), *(column[rows] for column in dataset.groups_by_column.values())]
    names = ["votes", "mean_rating", *group_headings(dataset)]
    return (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))


def columns(traits: Sequence[Dataset]) -> list[str]:
    return [*_OWN, *dict.fromkeys(name for data in traits for name in group_headings(data)), "warning"]


def rows(traits: Sequence[Prepared]) -> Iterator[dict[str, Any]]:
    for prepared in traits:
        data = prepared.dataset
        for row, about in enumerate(about_images(data, np.arange(len(data)))):
            where = {"file": data.files[row], "path": data.paths[row], "trait": data.trait}
            yield where | about | {"warning": prepared.warnings[row]}
