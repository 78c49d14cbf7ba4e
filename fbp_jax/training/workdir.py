"""Claiming a run's folder: one job at a time, and only for the run that it already holds."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fbp_jax.data.dataset import Dataset
from fbp_jax.data.prepare import Prepared
from fbp_jax.data.splits import Split
from fbp_jax.errors import FbpError, listing
from fbp_jax.run import FORMAT, Run
from fbp_jax.settings.base import flatten
from fbp_jax.storage import locked, write_arrays, write_json
from fbp_jax.version import VERSION

# These change where things are or how fast they go, and never the result.
_FREE_KEYS = ("name", "checkpoint_seconds", "data.path", "data.name", "data.resident_mb", "data.read.")
_WRITTEN = (
    "checkpoint resume tensorboard metrics.json metrics.jsonl predictions.csv dataset.npz thinned.npz "
    "split.npz hashes.npz outputs.npz out_of_fold.npz"
)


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
    old, new = flatten(Run(folder).config), json.loads(json.dumps(flatten(config)))
    keys = [key for key in new if old.get(key) != new[key] and not key.startswith((*_FREE_KEYS, "defaults_from"))]
    if keys:
        changes = listing(f"{key} was {old.get(key)!r} and is now {new[key]!r}" for key in keys)
        raise FbpError(f"{folder} holds a run with another config:\n{changes}\nChoose another --workdir.")


def require_same_data(run: Run, prepared: Prepared, advice: str) -> None:
    if changed := [aspect for aspect, value in prepared.fingerprint.items() if run.record["data"][aspect] != value]:
        counts = f"{run.record['images']:,} images then, {len(prepared.dataset):,} now"
        raise FbpError(f"The run in {run.folder} has other data: its {', '.join(changed)} differ ({counts}). {advice}")


def begin(folder: Path, config: ConfigDict, prepared: Prepared, thinned: Dataset, splits: dict[str, Split]) -> None:
    """Write what the run is. A run that has begun keeps its record, but for where its data lies."""
    if (folder / "split.npz").exists():
        update(folder, config=config.to_dict())
        prepared.dataset.save(folder / "dataset.npz")
        return
    record = {
        "format": FORMAT,
        "version": VERSION,
        "finished": False,
        "config": config.to_dict(),
        "classes": prepared.dataset.scale.names,
        "values": prepared.dataset.scale.values,
        "framing": vars(prepared.framing),
        "images": len(prepared.dataset),
        "data": prepared.fingerprint,
    }
    write_json(folder / "run.json", record)
    prepared.dataset.save(folder / "dataset.npz")
    if config.data.votes_per_image:
        thinned.save(folder / "thinned.npz")
    write_arrays(folder / "hashes.npz", {"files": prepared.file_hashes, "pixels": prepared.pixel_hashes})
    rows = {f"{name}.{part}": rows for name, split in splits.items() for part, rows in vars(split).items()}
    write_arrays(folder / "split.npz", rows)


def update(folder: Path, **changes: Any) -> None:
    write_json(folder / "run.json", Run(folder).record | changes)
