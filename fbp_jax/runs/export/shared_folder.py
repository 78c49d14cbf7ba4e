"""A run's folder with only what scoring needs. Whatever is not named here stays behind."""

import tempfile
from pathlib import Path
from typing import Any

from fbp_jax.core.errors import FbpError
from fbp_jax.core.storage import write_arrays, write_json
from fbp_jax.data.splits import FINAL
from fbp_jax.engine import checkpoints
from fbp_jax.runs.run import Run
from fbp_jax.settings.config import backbones, flatten
from fbp_jax.settings.keys import KEYS
from fbp_jax.settings.resolve import from_stored

_OF_A_TRAIT = ("trait", "kind", "images", "classes", "values")
_OF_THE_RUN = ("format", "version", "finished", "framing", "quality")
_FILES = {"run.json", "checkpoint", "traits", ".lock"}


def write_folder(run: Run, path: Path) -> None:
    path = path.resolve()
    if path.exists() and not _is_replaceable(path):
        raise FbpError(f"{path} is there already, and holds more than an earlier export. Choose another --out.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch:
        new = Path(scratch, "new")
        kept = (FINAL, *backbones(run.config))
        checkpoints.save(new / "checkpoint", {name: tree for name, tree in run.weights.items() if name in kept})
        for part in run.traits:
            if part.trait:
                (files := new / part.files.relative_to(run.folder)).mkdir(parents=True)
                own = {key: value for key, value in part.arrays("weights").items() if key.startswith(f"{FINAL}/")}
                write_arrays(files / "weights.npz", own)
        write_json(new / "run.json", _record(run))
        if path.exists():
            path.rename(Path(scratch, "old"))
        new.rename(path)


def _is_replaceable(path: Path) -> bool:
    if not path.is_dir():
        return False
    names = {entry.name for entry in path.iterdir()}
    return not names or ("run.json" in names and names <= _FILES and Run(path).exported)


def _record(run: Run) -> dict[str, Any]:
    def only(record: dict[str, Any], *keys: str) -> dict[str, Any]:
        return {key: record[key] for key in keys if key in record}

    record = only(run.record, *_OF_A_TRAIT, *_OF_THE_RUN) | {"exported": True, "config": _config(run), "data": {}}
    if "traits" in run.record:
        record["traits"] = [only(about, *_OF_A_TRAIT) for about in run.record["traits"]]
    return record


def _config(run: Run) -> dict[str, Any]:
    """Text that a user typed may name a file or a rater. It stays only where it chooses a part of the model."""

    def is_private(key: str, value: Any) -> bool:
        if key not in KEYS:
            return not isinstance(value, int | float)
        return key == "name" or (
            key.startswith("data.") and isinstance(KEYS[key].default, str) and not KEYS[key].choices
        )

    values = {key: value for key, value in flatten(run.config).items() if not is_private(key, value)}
    for key in ("prior.weights", "prior.second_weights"):
        if values[key] not in ("default", "none"):
            values[key] = "withheld"
    return from_stored(values).to_dict()
