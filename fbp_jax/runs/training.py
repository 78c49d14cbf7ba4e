"""A whole run: from a config to a folder with a trained, evaluated model."""

import functools
import logging
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from fbp_jax.core import cache
from fbp_jax.core.dataset import Scale
from fbp_jax.core.errors import FbpError
from fbp_jax.core.storage import write_arrays
from fbp_jax.core.version import VERSION
from fbp_jax.data.given_features import fit_scaling
from fbp_jax.data.splits import FINAL
from fbp_jax.data.thinning import thin_votes
from fbp_jax.data.traits import read_traits
from fbp_jax.engine import checkpoints, devices
from fbp_jax.engine.feature_cache import cached_features
from fbp_jax.engine.features import record_architectures, starting_weights
from fbp_jax.engine.feed import Images
from fbp_jax.engine.journal import Journal
from fbp_jax.engine.loop import Trainer
from fbp_jax.engine.optimizers import Tree
from fbp_jax.model import build_model, check_parts
from fbp_jax.parts import paper
from fbp_jax.parts.diffusion_model import DiffusionModel
from fbp_jax.runs import evaluation, updating
from fbp_jax.runs import workdir as run_folder
from fbp_jax.runs.calibration import calibrate, fit_consensus, fit_novelty, out_of_fold
from fbp_jax.runs.migrations import FORMAT
from fbp_jax.runs.overlap import check_starting_runs
from fbp_jax.runs.run import Run
from fbp_jax.runs.run_data import RunData, load_data
from fbp_jax.runs.summary import cautions
from fbp_jax.runs.teacher import Teacher
from fbp_jax.runs.training_sets import choose_splits, fit_together, training_sets
from fbp_jax.settings.data_source import Data
from fbp_jax.settings.resolve import idle_choices, resolve

log = logging.getLogger("fbp_jax")


@cache.job()
def train(
    config: ConfigDict | str | Path | None = None,
    *,
    data: Data | None = None,
    features: str | Path | None = None,
    workdir: str | Path | None = None,
    method: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Run:
    """Train and evaluate a model, as `fbp train` does. Called again, it resumes.

    Args:
        config: A preset's name, a config file or a config. The default is the recipe for one's own data if
            there is `data`, and otherwise the demo.
        data: A table of ratings, a list of tables, a folder of tables or of class folders, or a known dataset's
            folder. Or a pandas or Polars frame, whose images are under `data.read.images` or the working directory.
        features: An `.npz` file with the arrays `files` and `features`, to learn from in place of the photos.
        workdir: The run's folder. The default is under `runs/`, named after the config or data and the method.
        method: One of `fbp_jax.settings.methods.METHODS`.
        overrides: Values by dotted key, such as `{"seed": 1, "data.read.images": "photos"}`.

    Raises:
        FbpError: If the input needs putting right. The message says how.
    """
    if features is not None:
        if not isinstance(features, str | Path):
            raise FbpError("features must be the path of an .npz file with the arrays `files` and `features`.")
        overrides = {**(overrides or {}), "data.features": str(features)}
    resolved = resolve(config, data=data, method=method, overrides=overrides)
    for sentence in idle_choices(resolved):
        log.warning("%s", sentence)
    if workdir is None:
        name = Path(resolved.data.path).stem if resolved.name == "own" else resolved.name
        workdir = Path("runs", f"{name}-{method}" if method else name)
    run = run_training(resolved, Path(workdir).expanduser().absolute(), update=True)
    warn_of(run)
    return run


def warn_of(run: Run) -> None:
    for sentence in cautions(run.metrics):
        log.warning("%s", sentence)


def run_training(
    config: ConfigDict,
    folder: Path,
    shared: Path | None = None,
    *,
    update: bool = False,
    teacher: Teacher | None = None,
) -> Run:
    """Train, or go on training, in `folder`. Runs given one `shared` folder train a common stage only once.

    With `update`, data that extends the run's own is trained on anew, and else it is refused. A `teacher`
    gives the framing and the split, and trains the backbone before it is frozen.
    """
    if config.prior.teacher and not teacher:
        raise FbpError("prior.teacher is not for setting. `fbp distil` makes a student.")
    record_architectures(config)
    check_parts(config)
    devices.start()
    devices.check_batch_size(config.batch_size)
    datasets = read_traits(config)
    if len(datasets) > 1 and config.prior.kind != "ridge":
        raise FbpError("Only --method panel learns several traits in one run. Name one in --traits.")
    with ExitStack() as stack:

        def claim() -> None:
            stack.enter_context(run_folder.exclusive(folder))
            updating.finish_moving(folder)
            run_folder.require_same_config(folder, config)

        devices.on_main(claim)
        earlier = Run(folder) if devices.largest((folder / "run.json").exists()) else None
        trained = earlier if devices.largest((folder / "checkpoint").exists()) else None
        seconds: dict[str, float] = {}

        @functools.cache
        def backbones() -> Tree:
            whole = data.whole
            return {"backbone": fit_scaling(whole.given_features())} if whole.given else starting_weights(config)

        def extract(images: Images) -> np.ndarray:
            weights, began = trained.weights if trained else backbones(), time.monotonic()
            features = cached_features(config, weights, images)
            seconds["features"] = time.monotonic() - began
            return features

        framed = earlier or teacher
        data = load_data(datasets, config, framed.framing if framed else None, extract)
        if earlier and (change := run_folder.data_change(earlier, data)):
            if not (update and updating.extends(earlier, config, data)):
                raise FbpError(f"{change} Choose another --workdir.")
            log.warning("%s It is trained again, and then moves to %s.", change, folder / updating.EARLIER)
            finished = run_training(config, updating.scratch_folder(folder, data)).folder
            devices.on_main(lambda: updating.put_in_place(folder, finished))
            return Run(folder)
        if earlier:
            devices.on_main(lambda: run_folder.update(folder, config=config.to_dict()))
        if trained and not devices.largest(not _is_up_to_date(trained, data)):
            log.info("The run in %s has finished already.", folder)
            devices.on_main(lambda: run_folder.store_data(folder, data))
            return Run(folder)
        if earlier and earlier.finished and not trained:
            log.warning("The run in %s has lost its checkpoint, and is trained again.", folder)
            devices.on_main(lambda: run_folder.update(folder, finished=False))
        models = {dataset.scale: build_model(config, dataset.scale) for dataset in datasets}
        with devices.one_blas_thread():
            if trained:
                devices.on_main(lambda: run_folder.store_data(folder, data))
            else:
                _train(config, folder, shared, data, models, backbones, seconds, teacher)
            evaluation.score_held_out(Run(folder), models, data, folder)
        devices.on_main(lambda: _finish(folder))
    return Run(folder)


def _is_up_to_date(run: Run, data: RunData) -> bool:
    """Whether a trained run's metrics stand. If a file that only training can make is damaged, that is an error."""
    _ = run.curves(), [(part.weights, part.splits, part.arrays("out_of_fold")) for part in run.traits]
    try:
        _ = run.metrics, [part.arrays("outputs") for part in run.traits]
    except FbpError:
        return False
    tables = ["predictions.csv", *(["consensus.csv"] if run.traits[0].has_consensus else [])]
    return run.finished and all((run.folder / name).exists() for name in tables) and run_folder.is_current(run, data)


def _train(
    config: ConfigDict,
    folder: Path,
    shared: Path | None,
    data: RunData,
    models: Mapping[Scale, DiffusionModel],
    backbones: Callable[[], Tree],
    seconds: dict[str, float],
    teacher: Teacher | None,
) -> None:
    """Train a model for each split and trait, and store them."""
    ratings = [thin_votes(trait.prepared.dataset, config.data.votes_per_image, config.seed) for trait in data.traits]
    each = [models[own.scale] for own in ratings]
    frozen, dtype = each[0].prior.input == "features", devices.training_dtype(config.precision)
    learning = each if dtype == np.float32 else [build_model(config, own.scale, dtype) for own in ratings]
    unit, splits = (teacher.unit, teacher.splits) if teacher else choose_splits(config, folder, data, frozen=frozen)
    check_starting_runs(config, data.whole, splits)
    start = backbones()["backbone"]
    devices.on_main(lambda: run_folder.begin(folder, config, data, splits))

    weights: list[Tree] = [{} for _ in ratings]
    with Journal(folder) as journal:
        of_run = Trainer(config, journal, folder / "resume", shared, data.fingerprint, seconds)
        if teacher:  # No features have been computed yet, so they will be the student's.
            backbones()["backbone"] = teacher.teach(start, of_run)
        for name, split in splits.items():
            trainer, sets = of_run if name == FINAL else of_run.within(name), training_sets(data, ratings, unit, split)
            priors = fit_together(learning, data, sets, unit, split, trainer) if len(sets) > 1 else [None]
            held_out, novelty = [], None
            for t, own in enumerate(sets):
                of_trait = trainer.within(f"trait{t + 1}") if len(sets) > 1 and each[t].denoiser else trainer
                trained = paper.train(learning[t], own, start, of_trait, priors[t])
                with trainer.timing("calibration"):
                    held_out.append(out_of_fold(config, trained, own, of_trait))
                    novelty = novelty or fit_novelty(each[t], trained, own)
                    readout = calibrate(each[t], trained, own, held_out[t][0])
                weights[t][name] = trained.weights | {"readout": readout, "novelty": novelty}
        arrays = [
            {"out_of_fold": {"rows": own.split.known, "probs": found.probs, "score": found.score, "guess": guess}}
            | {"units": {"unit": own.unit}}
            for own, (found, guess) in zip(sets, held_out, strict=True)
        ]
        if config.prior.kind == "ridge":
            final, scores = [own[FINAL]["prior"] for own in weights], [found.score for found, _ in held_out]
            estimates = fit_consensus(each, data, sets, unit, final, scores, of_run)
            arrays = [others | {"consensus": {**found}} for others, found in zip(arrays, estimates, strict=True)]

    def store() -> None:
        run = Run(folder)
        for part, own, of_trait in zip(run.traits, arrays, weights, strict=True):
            for name, content in (
                own | ({"weights": _differences(of_trait, weights[0])} if part.trait else {})
            ).items():
                write_arrays(part.files / f"{name}.npz", content)
        run_folder.update(folder, format=FORMAT, version=VERSION, seconds=seconds, devices=jax.device_count())
        checkpoints.save(folder / "checkpoint", weights[0] | (backbones() if frozen else {}))

    devices.on_main(store)


def _differences(tree: Tree, other: Tree) -> dict[str, np.ndarray]:
    others = flatten_dict(other, sep="/")
    return {key: value for key, value in flatten_dict(tree, sep="/").items() if not np.array_equal(value, others[key])}


def _finish(folder: Path) -> None:
    run_folder.update(folder, finished=True)
    shutil.rmtree(folder / "resume", ignore_errors=True)
