"""Claiming a run's folder, for one job and one config, and writing what the run is."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Dataset
from fbp_jax.core.errors import FbpError, listing
from fbp_jax.core.publishing import publishing, withdraw
from fbp_jax.core.storage import cache_dir, locked, write_arrays, write_json
from fbp_jax.core.version import VERSION
from fbp_jax.data.images import quality
from fbp_jax.data.prepare import Prepared
from fbp_jax.data.splits import FINAL, Split, take_split
from fbp_jax.data.thinning import thin_votes
from fbp_jax.runs.migrations import FORMAT
from fbp_jax.runs.run import Run
from fbp_jax.runs.run_data import RunData
from fbp_jax.settings.config import flatten
from fbp_jax.settings.data_source import FRAME
from fbp_jax.settings.keys import affecting

log = logging.getLogger("fbp_jax")

FRAME_COPY = "given-frame.csv"
_ARRAYS = ("dataset", "thinned", "split", "hashes", "units", "outputs", "out_of_fold", "consensus")
WRITTEN = (
    *("checkpoint", "resume", "tensorboard", "traits", "metrics.json", "metrics.jsonl"),
    *("predictions.csv", "consensus.csv", FRAME_COPY, *(f"{name}.npz" for name in _ARRAYS)),
)
DERIVED = ("audit.csv", "audit-raters.csv", "report.html")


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
        if taken := [name for name in WRITTEN if (folder / name).exists()]:
            raise FbpError(
                f"{folder} is not a run, and training would replace its {', '.join(taken)}. Choose another --workdir."
            )
        return
    Run(folder).require_ratings()
    old, new = flatten(Run(folder).config), json.loads(json.dumps(affecting(flatten(config), "results")))
    if new["data.frame_faces"] == "auto":  # A run keeps the framing that it began with.
        del new["data.frame_faces"]
    if keys := [key for key in new if old.get(key) != new[key]]:
        changes = listing(f"{key} was {old.get(key)!r} and is now {new[key]!r}" for key in keys)
        raise FbpError(f"{folder} holds a run with another config:\n{changes}\nChoose another --workdir.")


def data_change(run: Run, data: RunData) -> str:
    """A sentence on how the data differs from the run's, or "" if its results would be the same."""
    changed = [aspect for aspect, value in data.fingerprint.items() if run.record["data"].get(aspect) != value]
    counts = f"{run.record['images']:,} images then, {len(data.whole.dataset):,} now"
    return f"The run in {run.folder} has other data: its {', '.join(changed)} differ ({counts})." if changed else ""


def begin(folder: Path, config: ConfigDict, data: RunData, splits: dict[str, Split]) -> None:
    """Write what the run is, unless it has begun already, and its data."""
    if not (folder / "split.npz").exists():
        each = [_about(trait.prepared) for trait in data.traits]
        record = each[0] | {
            "format": FORMAT,
            "version": VERSION,
            "finished": False,
            "config": config.to_dict(),
            "framing": vars(data.whole.framing),
            "quality": quality.learn_limits(data.whole.quality[splits[FINAL].known]),
            "images": len(data.whole.dataset),
            "data": data.fingerprint,
        }
        write_json(folder / "run.json", record | ({"traits": each} if len(each) > 1 else {}))
        for part, trait in zip(Run(folder).traits, data.traits, strict=True):
            if part.files != folder:
                part.files.mkdir(parents=True, exist_ok=True)
                _write_splits(part.files, {name: take_split(split, trait.rows) for name, split in splits.items()})
        _write_splits(folder, splits)
    store_data(folder, data)


def _about(prepared: Prepared) -> dict[str, Any]:
    data = prepared.dataset
    scale = {"classes": data.scale.names, "values": data.scale.values}
    return {"trait": data.trait, "kind": data.kind, "images": len(data)} | scale


def _write_splits(folder: Path, splits: dict[str, Split]) -> None:
    rows = {f"{name}.{part}": rows for name, split in splits.items() for part, rows in vars(split).items()}
    write_arrays(folder / "split.npz", rows)


def store_data(folder: Path, data: RunData) -> None:
    """Write the data as it is now. Its paths, groups and raters' names may change without changing the model."""
    run = Run(folder)
    if run.finished and not is_current(run, data):
        withdraw(folder / "metrics.json")  # If the job is killed now, the next one still sees that it is not done.
        for stale in filter(Path.exists, (folder / name for name in DERIVED)):
            withdraw(stale)
            log.warning("%s was out of date and is removed. Make it again with `fbp audit` or `fbp report`.", stale)
    table = Path(run.config.data.path)
    if (table.name == FRAME_COPY or table.parent.parent == cache_dir() / "frames") and table.is_file():
        with publishing(folder / FRAME_COPY) as scratch:  # The cache may drop the table, and `fbp eval` reads it again.
            shutil.copyfile(table, scratch)
    for part, (prepared, _, _) in zip(run.traits, data.traits, strict=True):
        if keep := run.config.data.votes_per_image:
            thin_votes(prepared.dataset, keep, run.config.seed).save(part.files / "thinned.npz")
        hashes = {"files": prepared.file_hashes, "pixels": prepared.pixel_hashes}
        write_arrays(part.files / "hashes.npz", hashes | {"perceptual": prepared.perceptual_hashes})
        prepared.dataset.save(part.files / "dataset.npz")


def data_path(run: Run) -> str:
    """Where the run's data is to be read again. For a data frame that the cache has dropped, that is its own copy."""
    path, copy = run.config.data.path, run.folder / FRAME_COPY
    return str(copy) if Path(path).name in (FRAME, FRAME_COPY) and not Path(path).exists() and copy.exists() else path


def is_current(run: Run, data: RunData) -> bool:
    """Whether the run's own copy of the data can be read, and names the same files, groups and raters."""

    def names(data: Dataset) -> list[Any]:
        return [data.files, data.groups, *(vars(data.ratings).values() if data.ratings else [None] * 3)]

    try:
        pairs = zip(run.traits, data.traits, strict=True)
        return all(all(map(np.array_equal, names(old.dataset), names(new.prepared.dataset))) for old, new in pairs)
    except FbpError:
        return False


def update(folder: Path, **changes: Any) -> None:
    write_json(folder / "run.json", Run(folder).record | changes)
