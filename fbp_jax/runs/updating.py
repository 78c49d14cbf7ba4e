"""Training again on more votes or photos. The earlier result stays in place until the new one is whole."""

import contextlib
import shutil
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.publishing import withdraw
from fbp_jax.core.storage import digest
from fbp_jax.runs.run import Run
from fbp_jax.runs.run_data import RunData
from fbp_jax.runs.workdir import DERIVED, WRITTEN
from fbp_jax.settings.config import flatten
from fbp_jax.settings.keys import affecting

EARLIER = "earlier"
_READY = ".ready"
_ENTRIES = (*WRITTEN, *DERIVED, "evaluations", "run.json")


def extends(run: Run, config: ConfigDict, data: RunData) -> bool:
    """Whether the data is the run's own table, edited, or another that has all of the run's votes."""
    how, now = (affecting(flatten(each), "data") for each in (run.config, config))
    if run.config.data.path == config.data.path and how == now:
        return True
    traits = {trait.prepared.dataset.trait: trait.prepared for trait in data.traits}
    for old in run.traits:
        new = data.traits[0].prepared if len(traits) == len(run.traits) == 1 else traits.get(old.dataset.trait)
        if new is None or new.dataset.scale != old.scale:
            return False
        places = {name: row for row, name in enumerate(new.file_hashes)}
        rows = np.array([places.get(name, -1) for name in old.arrays("hashes")["files"]])
        if (rows < 0).any() or (new.dataset.votes[rows] < old.dataset.votes - 1e-3).any():
            return False
    return True


def scratch_folder(folder: Path, data: RunData) -> Path:
    """Where the new result is trained. It is named for its data, so that training resumes only on the same."""
    return folder / f".next-{digest(data.fingerprint)}"


def put_in_place(folder: Path, finished: Path) -> None:
    """Move the run's files to `earlier/`, in place of the result before it, and the `finished` run's to the run."""
    for path in sorted((folder / EARLIER).rglob("*"), reverse=True):
        ours = path.relative_to(folder / EARLIER).parts[0] in _ENTRIES and not path.name.startswith("kept-")
        if ours and path.suffix in (".csv", ".html"):
            withdraw(path)
        elif ours:
            with contextlib.suppress(OSError):  # A folder stays if it holds an edited file.
                path.rmdir() if path.is_dir() else path.unlink()
    finished.rename(folder / _READY)
    finish_moving(folder)
    for abandoned in folder.glob(".next-*"):
        shutil.rmtree(abandoned, ignore_errors=True)


def finish_moving(folder: Path) -> None:
    """Complete `put_in_place`, also for a job that was killed in it. `run.json` always moves last."""
    ready = folder / _READY
    if (ready / "run.json").exists():
        if (folder / "run.json").exists():
            _move(folder, folder / EARLIER)
        _move(ready, folder)
    shutil.rmtree(ready, ignore_errors=True)


def _move(source: Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for name in _ENTRIES:
        if (source / name).is_dir() and (target / name).exists():
            shutil.copytree(source / name, target / name, dirs_exist_ok=True)
            shutil.rmtree(source / name)
        elif (source / name).exists():
            (source / name).rename(target / name)
