"""Scoring a run on rated images."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from fbp_jax import devices, metrics, predictions, readout
from fbp_jax.data.dataset import Dataset
from fbp_jax.data.feed import Feed
from fbp_jax.data.framing import Framing
from fbp_jax.data.prepare import prepare, read
from fbp_jax.data.splits import FINAL
from fbp_jax.errors import FbpError
from fbp_jax.feature_cache import cached_features
from fbp_jax.model import Model
from fbp_jax.readout import Arrays
from fbp_jax.run import Run
from fbp_jax.sheets import write_csv
from fbp_jax.storage import digest, write_arrays, write_json
from fbp_jax.training.fit import raw_outputs
from fbp_jax.training.workdir import require_same_data

log = logging.getLogger("fbp_jax")


def evaluate(run: Run, data: str | None = None, read_options: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Restore the run and score its held-out images again; or score the unseen images of other `data`."""
    devices.start()
    config = run.config.copy_and_resolve_references()
    if data is not None:
        config.data.path = str(Path(data).expanduser().absolute())
        config.data.read.update({name: type(value)() for name, value in config.data.read.items()})
    elif config.data.path and not Path(config.data.path).exists():
        raise FbpError(f"The run's data is no longer at {config.data.path}. Say where it is with --data PATH.")
    config.data.read.update(read_options or {})
    dataset = read(config) if data is None else _read_on_scale(config, run)
    prepared = prepare(dataset, config, Framing(**run.record["framing"]))
    model, feed = Model(config, run.scale), Feed(prepared, resident_mb=0)
    if data is None:
        require_same_data(run, prepared, "To score it all the same, give it with --data.")
        return evaluate_held_out(run, model, feed)
    folder = run.folder / "evaluations" / f"{Path(config.data.path).stem}-{digest(prepared.fingerprint)[:6]}"
    log.info("The figures and predictions go to %s", folder)
    if prepared.fingerprint == run.record["data"]:
        log.info("This is the run's own data, so its held-out images are scored.")
        return evaluate_held_out(run, model, feed, folder)

    seen = {kind: hashes[run.splits[FINAL].known] for kind, hashes in run.arrays("hashes").items()}
    known = np.isin(prepared.file_hashes, seen["files"]) | np.isin(prepared.pixel_hashes, seen["pixels"])
    if prepared.dataset.subjects is not None and run.dataset.subjects is not None:
        known |= np.isin(prepared.dataset.subjects, np.setdiff1d(run.dataset.subjects[run.splits[FINAL].known], [""]))
    if known.all():
        raise FbpError("The run trained on every one of these images, or on their subjects, so they cannot test it.")
    if known.any():
        log.warning("Left out %d images, since the run trained on them or on their subjects.", known.sum())
    return _score(run, model, feed, {FINAL: np.flatnonzero(~known)}, folder, config.data.path)


def evaluate_held_out(run: Run, model: Model, feed: Feed, folder: Path | None = None) -> dict[str, Any]:
    tests = {name: split.test for name, split in run.splits.items() if len(split.test)}
    kind = "cross_validation" if len(tests) > 1 else "test" if tests else "nothing"
    return _score(run, model, feed, tests, folder or run.folder, kind)


def _score(run: Run, model: Model, feed: Feed, tests: dict[str, np.ndarray], folder: Path, kind: str) -> dict[str, Any]:
    """Let each named model predict its rows, and write the figures and the predictions into `folder`."""
    dataset, constants = feed.prepared.dataset, run.weights[FINAL]["readout"]
    summary = {"method": run.config.method, "evaluated_on": kind}
    outputs: Arrays = {"rows": np.zeros(0, int)}
    if tests:
        columns = {} if model.prior.sees_images else {"features": cached_features(run.config, run.weights, feed)}
        parts = [_predict(run, name, model, feed, rows, columns) for name, rows in tests.items()]
        order = np.argsort(np.concatenate(list(tests.values())))
        outputs = {key: np.concatenate([part[key] for part in parts])[order] for key in parts[0]}
        summary |= metrics.summarise(dataset.take(outputs["rows"]), outputs)
    summary |= {
        "reliability": metrics.reliability(dataset),
        "matrix_at_inference": bool(constants["use_matrix"]),
        "diffusion_weight": float(constants["blend"]),
        "interval_from_samples": "interval" in constants and bool(constants.get("use_spread", True)),
        "transition": constants["transition"].tolist(),
        "transition_mean_diagonal": float(constants["transition"].diagonal().mean()),
        "seconds": run.record["seconds"],
        "devices": run.record["devices"],
    }

    def write() -> None:
        folder.mkdir(parents=True, exist_ok=True)
        rows = outputs["rows"]
        made = predictions.from_outputs(dataset.files[rows].tolist(), outputs, run.scale)
        table = (
            p.row() | {"label": run.scale.names[label]} for p, label in zip(made, dataset.labels[rows], strict=True)
        )
        write_csv(folder / "predictions.csv", [*predictions.columns(run.scale), "label"], table)
        write_arrays(folder / "outputs.npz", outputs)
        write_json(folder / "metrics.json", summary)

    devices.on_main(write)
    return summary


def _predict(run: Run, name: str, model: Model, feed: Feed, rows: np.ndarray, columns: Arrays) -> Arrays:
    weights = run.weights[name]
    raw = raw_outputs(model, devices.place({k: weights[k] for k in Model.WEIGHTS}), feed, rows, columns)
    majority = np.bincount(run.training_dataset.labels[run.splits[name].train]).argmax()
    return readout.read(raw, weights["readout"], run.scale.values) | {
        "rows": rows,
        "majority": np.full(len(rows), majority),
    }


def _read_on_scale(config: ConfigDict, run: Run) -> Dataset:
    """The config's data on a run's scale, of which it may use only a part."""
    options, scale = config.data.read, run.scale
    if not (options.order or options.scale):
        options.order = run.config.data.read.order
        if not options.order and Path(config.data.path).is_file() and " to " in scale.names[0]:
            half_bin = (scale.values[1] - scale.values[0]) / 2
            options.scale = f"{round(scale.values[0] - half_bin)}..{round(scale.values[-1] + half_bin)}"
    dataset = read(config)
    if not set(zip(dataset.scale.names, dataset.scale.values, strict=True)) <= set(
        zip(scale.names, scale.values, strict=True)
    ):
        raise FbpError(
            f"This data's classes ({', '.join(dataset.scale.names)}) are not the run's ({', '.join(scale.names)}). "
            "Give the run's whole scale with --scale or, for words, with --order."
        )
    places = np.array([scale.names.index(name) for name in dataset.scale.names], np.int32)
    votes = dataset.votes @ np.eye(len(scale), dtype=np.float32)[places]
    return dataclasses.replace(dataset, scale=scale, votes=votes, labels=places[dataset.labels])
