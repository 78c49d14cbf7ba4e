"""Claiming a run's folder: one job at a time, and only for the run that it already holds."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Dataset
from fbp_jax.core.errors import FbpError, listing
from fbp_jax.core.publishing import withdraw
from fbp_jax.core.storage import locked, write_arrays, write_json
from fbp_jax.core.version import VERSION
from fbp_jax.data.images import quality
from fbp_jax.data.prepare import Prepared
from fbp_jax.data.splits import FINAL, Split, spaced, thin_votes
from fbp_jax.runs.migrations import FORMAT
from fbp_jax.runs.run import Run
from fbp_jax.settings.config import flatten
from fbp_jax.settings.keys import affecting

log = logging.getLogger("fbp_jax")

_WRITTEN = (
    "checkpoint resume tensorboard metrics.json metrics.jsonl predictions.csv dataset.npz thinned.npz "
    "split.npz hashes.npz units.npz outputs.npz out_of_fold.npz"
)
_MADE_FROM_DATA = ("audit.csv", "audit-raters.csv", "report.html")
_QUALITY_SAMPLE = 600  # images


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """The system frees this lock when its process ends, however it ends."""
    if folder.exists() and not folder.is_dir():
        raise FbpError(f"{folder} is a file. --workdir needs a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / ".lock", f"Another job is working in {folder}. Wait for it, or choose another --workdir."):
        yield


def require_same_config(folder: Path, config: ConfigDict) -> None:
    if not (folder / "run.json").exists():
        if taken := [name for name in _WRITTEN.split() if (folder / name).exists()]:
            raise FbpError(
                f"{folder} is not a run, and training would replace its {', '.join(taken)}. Choose another --workdir."
            )
        return
    old, new = flatten(Run(folder).config), json.loads(json.dumps(affecting(flatten(config), "results")))
    if new["data.frame_faces"] == "auto":  # A run keeps the framing that it began with.
        del new["data.frame_faces"]
    if keys := [key for key in new if old.get(key) != new[key]]:
        changes = listing(f"{key} was {old.get(key)!r} and is now {new[key]!r}" for key in keys)
        raise FbpError(f"{folder} holds a run with another config:\n{changes}\nChoose another --workdir.")


def require_same_data(run: Run, prepared: Prepared, advice: str) -> None:
    if changed := [aspect for aspect, value in prepared.fingerprint.items() if run.record["data"][aspect] != value]:
        counts = f"{run.record['images']:,} images then, {len(prepared.dataset):,} now"
        raise FbpError(f"The run in {run.folder} has other data: its {', '.join(changed)} differ ({counts}). {advice}")


def begin(folder: Path, config: ConfigDict, prepared: Prepared, splits: dict[str, Split]) -> None:
    """Write what the run is, unless it has begun already, and its data."""
    if not (folder / "split.npz").exists():
        _write_record(folder, config, prepared, splits)
    store_data(folder, prepared)


def _write_record(folder: Path, config: ConfigDict, prepared: Prepared, splits: dict[str, Split]) -> None:
    sample = spaced(splits[FINAL].known, _QUALITY_SAMPLE)
    record = {
        "format": FORMAT,
        "version": VERSION,
        "finished": False,
        "config": config.to_dict(),
        "classes": prepared.dataset.scale.names,
        "values": prepared.dataset.scale.values,
        "framing": vars(prepared.framing),
        "quality": quality.learn_limits(prepared.pixels(sample)),
        "images": len(prepared.dataset),
        "data": prepared.fingerprint,
    }
    write_json(folder / "run.json", record)
    rows = {f"{name}.{part}": rows for name, split in splits.items() for part, rows in vars(split).items()}
    write_arrays(folder / "split.npz", rows)


def store_data(folder: Path, prepared: Prepared) -> None:
    """Write the data as it is now. Its paths, groups and raters' names may change without changing the model."""
    run = Run(folder)
    if run.finished and not is_current(run, prepared.dataset):
        withdraw(folder / "metrics.json")  # If the job is killed now, the next one still sees that it is not done.
        for stale in filter(Path.exists, (folder / name for name in _MADE_FROM_DATA)):
            withdraw(stale)
            log.warning("%s was out of date and is removed. Make it again with `fbp audit` or `fbp report`.", stale)
    if keep := run.config.data.votes_per_image:
        thin_votes(prepared.dataset, keep, run.config.seed).save(folder / "thinned.npz")
    hashes = {"files": prepared.file_hashes, "pixels": prepared.pixel_hashes, "perceptual": prepared.perceptual_hashes}
    write_arrays(folder / "hashes.npz", hashes)
    prepared.dataset.save(folder / "dataset.npz")


def is_current(run: Run, dataset: Dataset) -> bool:
    """Whether the run's own copy of the data can be read, and names the same files, groups and raters."""

    def names(data: Dataset) -> list[Any]:
        return [data.files, data.groups, *(vars(data.ratings).values() if data.ratings else [None] * 3)]

    try:
        return all(map(np.array_equal, names(run.dataset), names(dataset)))
    except FbpError:
        return False


def update(folder: Path, **changes: Any) -> None:
    write_json(folder / "run.json", Run(folder).record | changes)
