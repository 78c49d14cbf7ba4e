"""An account of a dataset as it was read, for `fbp prepare`."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from fbp_jax.core.dataset import Dataset


def as_text(dataset: Dataset) -> str:
    counts = dataset.class_counts
    classes = f"Images in classes {' / '.join(counts)}: {' / '.join(f'{n:,}' for n in counts.values())}"
    return "\n".join([*dataset.notes, f"{len(dataset):,} images.", classes])


def as_json(dataset: Dataset) -> str:
    facts = {"name": dataset.name, "images": len(dataset), "class_counts": dataset.class_counts}
    return json.dumps(facts | {"notes": dataset.notes})


def columns(dataset: Dataset) -> list[str]:
    own = ["file", "path", "trait", "votes", "mean_rating"]
    groups = [f"group {name}" if name in (*own, "warning") else name for name in dataset.groups_by_column]
    return [*own, *groups, "warning"]


def rows(dataset: Dataset, warnings: np.ndarray) -> Iterator[dict[str, Any]]:
    votes = [None] * len(dataset) if dataset.kind == "means" else dataset.votes.sum(1).astype(float).round(2).tolist()
    own = [dataset.files, dataset.paths, [dataset.trait] * len(dataset), votes, dataset.scores.tolist()]
    names = columns(dataset)
    return (
        dict(zip(names, row, strict=True))
        for row in zip(*own, *dataset.groups_by_column.values(), warnings, strict=True)
    )
