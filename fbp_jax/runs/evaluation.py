"""Scoring a run on rated images."""

import dataclasses
import functools
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core import predictions
from fbp_jax.core.dataset import Dataset
from fbp_jax.core.errors import FbpError
from fbp_jax.core.outputs import HeldOut
from fbp_jax.core.publishing import publish_text
from fbp_jax.core.sheets import write_csv
from fbp_jax.core.storage import digest, write_arrays
from fbp_jax.data.prepare import Prepared, prepare, read
from fbp_jax.data.splits import FINAL, count_linked, leaked_rows, units
from fbp_jax.engine import devices
from fbp_jax.engine.feature_cache import cached_features
from fbp_jax.engine.feed import Images, Inputs
from fbp_jax.maths import metrics
from fbp_jax.model import build_model
from fbp_jax.parts.diffusion_model import DiffusionModel
from fbp_jax.runs import workdir
from fbp_jax.runs.run import Run
from fbp_jax.settings.data_source import Data, data_keys

log = logging.getLogger("fbp_jax")


def evaluate(run: Run, data: Data | None = None, read_options: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Restore the run and score its held-out images again; or score the unseen images of other `data`."""
    devices.start()
    config = run.config.copy_and_resolve_references()
    if data is not None:
        config.data.read.update({name: type(value)() for name, value in config.data.read.items()})
        config.update_from_flattened_dict(data_keys(data))
        config.data.path = str(Path(config.data.path).expanduser().absolute())
    elif config.data.path and not Path(config.data.path).exists():
        raise FbpError(f"The run's data is no longer at {config.data.path}. Say where it is with --data PATH.")
    config.data.read.update(read_options or {})
    dataset = read(config) if data is None else _read_on_scale(config, run)
    prepared = prepare(dataset, config, run.framing)
    model, features = build_model(config, run.scale), functools.partial(cached_features, config, run.weights)
    inputs = Inputs(Images(prepared), features)
    if data is None:
        workdir.require_same_data(run, prepared, "To score it all the same, give it with --data.")
        return evaluate_own_data(run, model, inputs)
    folder = run.folder / "evaluations" / f"{Path(config.data.path).stem}-{digest(prepared.fingerprint)[:6]}"
    log.info("The metrics and predictions go to %s", folder)
    if prepared.fingerprint == run.record["data"]:
        log.info("This is the run's own data, so its held-out images are scored.")
        return _score_held_out(run, model, inputs, folder)

    if config.data.frame_faces == "auto" and run.framing.faces:  # Other photos are framed as `fbp predict` does.
        prepared = prepare(dataset, config, dataclasses.replace(run.framing, cropped=True))
    unit = units(len(prepared.dataset), prepared.copy_pairs, subjects=prepared.dataset.subjects)
    known = np.isin(unit, unit[_known_to(run, prepared)])
    if known.all():
        raise FbpError("The run trained on all these images, their copies or their subjects, so they cannot test it.")
    if known.any():
        log.warning("Left out %d images, since the run trained on them, their copies or their subjects.", known.sum())
    tests = {FINAL: np.flatnonzero(~known)}
    return _score(run, model, Inputs(Images(prepared), features), tests, unit, folder, config.data.path)


def _known_to(run: Run, prepared: Prepared) -> np.ndarray:
    """[N] whether the run trained on each image, on a near copy of it, or on its subject."""
    rows = run.splits[FINAL].known
    seen = {kind: hashes[rows] for kind, hashes in run.arrays("hashes").items()}
    known = np.isin(prepared.file_hashes, seen["files"]) | np.isin(prepared.pixel_hashes, seen["pixels"])
    if "perceptual" in seen:
        known[prepared.copies_among(seen["perceptual"])] = True
    else:
        log.warning("This run is too old to know near copies of its images. `fbp eval RUN`, once, teaches it them.")
    if prepared.dataset.subjects is not None and run.dataset.subjects is not None:
        known |= np.isin(prepared.dataset.subjects, np.setdiff1d(run.dataset.subjects[rows], [""]))
    return known


def evaluate_own_data(run: Run, model: DiffusionModel, inputs: Inputs) -> dict[str, Any]:
    """Write the run's metrics, and the data that they are of."""
    devices.on_main(lambda: workdir.store_data(run.folder, inputs.images.prepared))
    return _score_held_out(Run(run.folder), model, inputs, run.folder)


def _score_held_out(run: Run, model: DiffusionModel, inputs: Inputs, folder: Path) -> dict[str, Any]:
    tests = {name: split.test for name, split in run.splits.items() if len(split.test)}
    kind = "cross_validation" if len(tests) > 1 else "test" if tests else "nothing"
    return _score(run, model, inputs, tests, run.units, folder, kind)


def _score(
    run: Run,
    model: DiffusionModel,
    inputs: Inputs,
    tests: dict[str, np.ndarray],
    unit: np.ndarray,
    folder: Path,
    kind: str,
) -> dict[str, Any]:
    """Let each named model predict its rows, and write the metrics and the predictions into `folder`."""
    dataset, constants = inputs.images.prepared.dataset, run.weights[FINAL]["readout"]
    summary = {"method": run.config.method, "evaluated_on": kind}
    outputs, rows = None, np.zeros(0, int)
    if tests:
        outputs = HeldOut.join([_predict(run, name, model, inputs, rows, unit) for name, rows in tests.items()])
        outputs = outputs.take(np.argsort(outputs.rows))
        rows = outputs.rows
        summary |= metrics.summarise(dataset.take(rows), outputs)
    summary |= {
        "copies": count_linked(units(len(dataset), inputs.images.prepared.copy_pairs)),
        "leaked": len(np.intersect1d(leaked_rows(unit, run.splits[FINAL]), rows)) if kind == "test" else 0,
        "reliability": metrics.reliability(dataset),
        "matrix_at_inference": bool(constants["use_matrix"]),
        "diffusion_weight": float(constants["blend"]),
        "interval_from_samples": bool(constants["use_spread"]),
        "transition": constants["transition"].tolist(),
        "transition_mean_diagonal": float(constants["mean_diagonal"]),
        "seconds": run.record["seconds"],
        "devices": run.record["devices"],
    }

    def write() -> None:
        folder.mkdir(parents=True, exist_ok=True)
        made = predictions.from_outputs(dataset.files[rows].tolist(), outputs, run.scale) if outputs else ()
        table = (
            p.row() | {"label": run.scale.names[label]} for p, label in zip(made, dataset.labels[rows], strict=True)
        )
        write_csv(folder / "predictions.csv", [*predictions.columns(run.scale), "label"], table)
        write_arrays(folder / "outputs.npz", outputs.arrays() if outputs else {"rows": rows})
        publish_text(folder / "metrics.json", json.dumps(summary, indent=2, allow_nan=False) + "\n")

    devices.on_main(write)
    return summary


def _predict(run: Run, name: str, model: DiffusionModel, inputs: Inputs, rows: np.ndarray, unit: np.ndarray) -> HeldOut:
    weights = run.weights[name]
    outputs = model.readout.read(weights["readout"], *model.predict(weights, inputs, rows))
    majority = np.bincount(run.training_dataset.labels[run.splits[name].train]).argmax()
    return HeldOut(**vars(outputs), rows=rows, unit=unit[rows], majority=np.full(len(rows), majority))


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
