"""Scoring a run on rated images."""

import dataclasses
import functools
import itertools
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core import cache, predictions
from fbp_jax.core.dataset import Dataset, Scale
from fbp_jax.core.errors import FbpError
from fbp_jax.core.outputs import HeldOut
from fbp_jax.core.publishing import publish_text
from fbp_jax.core.sheets import write_csv
from fbp_jax.core.storage import digest, write_arrays
from fbp_jax.data import account
from fbp_jax.data.splits import FINAL, count_linked, leaked_rows
from fbp_jax.data.traits import read_traits
from fbp_jax.engine import devices
from fbp_jax.engine.feature_cache import cached_features
from fbp_jax.maths import metrics
from fbp_jax.model import build_model
from fbp_jax.parts.diffusion_model import DiffusionModel
from fbp_jax.runs import consensus, workdir
from fbp_jax.runs.overlap import known_to
from fbp_jax.runs.run import Run
from fbp_jax.runs.run_data import RunData, Trait, load_data
from fbp_jax.runs.scoring import warnings
from fbp_jax.settings.config import reads_photos
from fbp_jax.settings.data_source import Data, data_keys
from fbp_jax.settings.reading import items, joined

log = logging.getLogger("fbp_jax")


@cache.job()
def evaluate(
    run: Run, data: Data | None = None, read_options: Mapping[str, Any] | None = None, features: str | None = None
) -> dict[str, Any]:
    """Restore the run and score its held-out images again; or score the unseen images of other `data`.

    A run on a features file reads that file again, unless it is given other `features`.
    """
    run.require_ratings()
    devices.start()
    config = run.config.copy_and_resolve_references()
    config.data.path = workdir.data_path(run)
    if features and reads_photos(config):
        raise FbpError("This run was trained on photos, and is evaluated on photos. Leave out --features.")
    config.data.features = str(Path(features).expanduser().absolute()) if features else config.data.features
    if not config.data.features and not reads_photos(config):
        raise FbpError("This run was trained on a file of features. Give one with --features FILE.npz.")
    if data is not None:
        config.data.read.update({name: type(value)() for name, value in config.data.read.items()})
        config.update_from_flattened_dict(data_keys(data) | {"data.review": ""})
        config.data.path = str(Path(config.data.path).expanduser().absolute())
    elif config.data.path and not Path(config.data.path).exists():
        raise FbpError(f"The run's data is no longer at {config.data.path}. Say where it is with --data PATH.")
    config.data.read.update(read_options or {})
    extract, parts = functools.partial(cached_features, config, run.weights), run.traits
    models = {part.scale: build_model(config, part.scale) for part in parts}
    if data is None:
        own = load_data(read_traits(config), config, run.framing, extract)
        if change := workdir.data_change(run, own):
            raise FbpError(f"{change} To score it all the same, give it with --data.")
        devices.on_main(lambda: workdir.store_data(run.folder, own))
        return score_held_out(Run(run.folder), models, own, run.folder)

    parts, datasets = _read_on_scales(config, run)
    other = load_data(datasets, config, run.framing, extract)
    folder = run.folder / "evaluations" / f"{Path(config.data.path).stem}-{digest(other.fingerprint)[:6]}"
    log.info("The metrics and predictions go to %s", folder)
    if not workdir.data_change(run, other):
        log.info("This is the run's own data, so its held-out images are scored.")
        return score_held_out(run, models, other, folder)
    if config.data.frame_faces == "auto" and run.framing.faces:  # Other photos are framed as `fbp predict` does.
        other = load_data(datasets, config, dataclasses.replace(run.framing, cropped=True), extract)
    unit = other.whole.units()
    known = np.isin(unit, unit[known_to(run, other.whole)])
    if any(known[trait.rows].all() for trait in other.traits):
        raise FbpError("The run trained on all these images, their copies or their subjects, so they cannot test it.")
    if known.any():
        log.warning("Left out %d images, since the run trained on them, their copies or their subjects.", known.sum())
    results = [
        _score(part, models[part.scale], trait, {FINAL: np.flatnonzero(~known[trait.rows])}, unit[trait.rows])
        for part, trait in zip(parts, other.traits, strict=True)
    ]
    return _write(
        run, folder, [each._replace(metrics=each.metrics | {"evaluated_on": config.data.path}) for each in results]
    )


class _Result(NamedTuple):
    """Of one trait."""

    part: Run
    dataset: Dataset
    outputs: HeldOut | None
    metrics: dict[str, Any]
    rows: list[dict[str, Any]]  # of `predictions.csv`


def score_held_out(run: Run, models: Mapping[Scale, DiffusionModel], data: RunData, folder: Path) -> dict[str, Any]:
    """Write the metrics and predictions of the run's own held-out images, and its consensus, into `folder`."""
    results, estimates = [], []
    for part, trait in zip(run.traits, data.traits, strict=True):
        tests = {name: split.test for name, split in part.splits.items() if len(split.test)}
        results.append(result := _score(part, models[part.scale], trait, tests, part.units))
        if result.outputs and len(tests) == 1:
            result.metrics["leaked"] = len(np.intersect1d(leaked_rows(part.units, part.splits[FINAL]), tests[FINAL]))
        if part.has_consensus:
            result.metrics["consensus"] = consensus.summarise(part.training_dataset, part.arrays("consensus"))
            estimates.append(consensus.table(part.training_dataset, part.arrays("consensus")))
    if estimates and folder == run.folder:
        devices.on_main(lambda: write_csv(folder / "consensus.csv", consensus.COLUMNS, itertools.chain(*estimates)))
    return _write(run, folder, results)


def _score(part: Run, model: DiffusionModel, trait: Trait, tests: dict[str, np.ndarray], unit: np.ndarray) -> _Result:
    """Let each named model predict its rows."""
    dataset, constants = trait.prepared.dataset, part.weights[FINAL]["readout"]
    kind = "nothing" if not tests else "test" if FINAL in tests else "cross_validation"
    found: dict[str, Any] = {"method": part.config.method, "evaluated_on": kind}
    outputs, table = None, []
    if tests:
        pieces, tables = zip(
            *(_predict(part, name, model, trait, rows, unit) for name, rows in tests.items()), strict=True
        )
        order = np.argsort(np.concatenate([*tests.values()]))
        outputs, table = HeldOut.join(pieces).take(order), np.array([*itertools.chain(*tables)])[order].tolist()
        found |= metrics.summarise(dataset.take(outputs.rows), outputs)
    found |= {
        "copies": count_linked(trait.prepared.copy_of),
        "reliability": metrics.reliability(dataset),
        "matrix_at_inference": bool(constants["use_matrix"]),
        "diffusion_weight": float(constants["blend"]),
        "interval_from_samples": bool(constants["use_spread"]),
        "transition": constants["transition"].tolist(),
        "transition_mean_diagonal": float(constants["mean_diagonal"]),
        "seconds": part.record["seconds"],
        "devices": part.record["devices"],
    }
    return _Result(part, dataset, outputs, found, table)


def _predict(
    part: Run, name: str, model: DiffusionModel, trait: Trait, rows: np.ndarray, unit: np.ndarray
) -> tuple[HeldOut, list[dict[str, Any]]]:
    """One model's outputs, and their rows of `predictions.csv`."""
    weights, prepared, data, seen = part.weights[name], trait.prepared, trait.prepared.dataset, part.training_dataset
    prior, samples = model.predict(weights, trait.inputs, rows)
    # Each interval is for the mean of as many votes as it is judged by. A mean does not say how many that is.
    sizes = data.panel_sizes[rows] if data.kind == seen.kind else None
    outputs = model.readout.read(weights["readout"], prior, samples, sizes)
    train = part.splits[name].train
    baselines = {"majority": np.bincount(seen.labels[train]).argmax(), "constant": seen.scores[train].mean()}
    held_out = HeldOut(
        **vars(outputs), rows=rows, unit=unit[rows], **{k: np.full(len(rows), v) for k, v in baselines.items()}
    )

    doubts = warnings(part, name, prepared.warnings[rows], prepared.quality[rows], prior.embedding)
    made = predictions.from_outputs(data.files[rows].tolist(), outputs, part.scale, doubts, part.trait)
    fold = name.removeprefix("fold") if name != FINAL else part.config.data.fold or None
    truth = account.about_images(data, rows)
    labels = (part.scale.names[label] for label in data.labels[rows])
    return held_out, [p.row() | t | {"label": k, "fold": fold} for p, t, k in zip(made, truth, labels, strict=True)]


def _write(run: Run, folder: Path, results: list[_Result]) -> dict[str, Any]:
    several = len(run.traits) > 1
    found = {"traits": {each.part.trait: each.metrics for each in results}} if several else results[0].metrics
    groups = dict.fromkeys(name for each in results for name in account.group_headings(each.dataset))
    last = ["label", "mean_rating", "votes", *groups, "fold", "warning"]
    columns = predictions.columns([part.scale for part in run.traits], last=last)

    def write() -> None:
        for part, _, outputs, _, _ in results:
            (files := folder / part.files.relative_to(run.folder)).mkdir(parents=True, exist_ok=True)
            write_arrays(files / "outputs.npz", outputs.arrays() if outputs else {"rows": np.zeros(0, int)})
        write_csv(folder / "predictions.csv", columns, itertools.chain(*(each.rows for each in results)))
        publish_text(folder / "metrics.json", json.dumps(found, indent=2, allow_nan=False) + "\n")

    devices.on_main(write)
    return found


def _read_on_scales(config: ConfigDict, run: Run) -> tuple[list[Run], list[Dataset]]:
    """The run's traits that are to be scored, and the config's data for each."""
    if len(run.traits) == 1:
        return [run], [_read_on_scale(config, run)]
    wanted = items(config.data.read.traits) if config.data.read.traits not in ("", "all") else None
    parts = [part for part in run.traits if wanted is None or part.trait in wanted]
    if wanted and len(parts) < len(wanted):
        raise FbpError(f"The run's traits are: {', '.join(part.trait for part in run.traits)}.")
    configs = [config.copy_and_resolve_references() for _ in parts]
    for part, own in zip(parts, configs, strict=True):
        own.data.read.traits = joined([part.trait])
    return parts, [*map(_read_on_scale, configs, parts)]


def _read_on_scale(config: ConfigDict, run: Run) -> Dataset:
    """The config's data on a run's scale, of which it may use only a part."""
    options, scale = config.data.read, run.scale
    if not (options.order or options.scale):
        options.order = run.config.data.read.order
        if not options.order and Path(config.data.path).is_file() and scale.is_binned:
            half_bin = (scale.values[1] - scale.values[0]) / 2
            options.scale = f"{round(scale.values[0] - half_bin)}..{round(scale.values[-1] + half_bin)}"
    dataset, *others = read_traits(config)
    if others:
        raise FbpError("The run has one trait. Name the one to score in --traits.")
    if not {*zip(*vars(dataset.scale).values(), strict=True)} <= {*zip(scale.names, scale.values, strict=True)}:
        raise FbpError(
            f"This data's classes ({', '.join(dataset.scale.names)}) are not the run's ({', '.join(scale.names)}). "
            "Give the run's whole scale with --scale or, for words, with --order."
        )
    places = np.array([scale.names.index(name) for name in dataset.scale.names], np.int32)
    votes = dataset.votes @ np.eye(len(scale), dtype=np.float32)[places]
    return dataclasses.replace(dataset, scale=scale, votes=votes, labels=places[dataset.labels])
