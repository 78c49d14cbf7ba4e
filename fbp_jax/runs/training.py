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
from ml_collections import ConfigDict

from fbp_jax.core.errors import FbpError
from fbp_jax.core.storage import write_arrays
from fbp_jax.core.version import VERSION
from fbp_jax.data.images.lookalikes import find_lookalikes
from fbp_jax.data.prepare import Prepared, prepare, read
from fbp_jax.data.splits import FINAL, Split, check_split, make_splits, thin_votes, units
from fbp_jax.engine import checkpoints, devices
from fbp_jax.engine.feature_cache import cached_features
from fbp_jax.engine.features import sources, starting_weights
from fbp_jax.engine.feed import Images, Inputs
from fbp_jax.engine.journal import Journal
from fbp_jax.engine.loop import Trainer
from fbp_jax.engine.optimizers import Tree
from fbp_jax.model import build_model, check_parts
from fbp_jax.parts import paper
from fbp_jax.parts.diffusion_model import DiffusionModel
from fbp_jax.parts.interfaces import TrainingSet
from fbp_jax.runs import evaluation
from fbp_jax.runs import workdir as run_folder
from fbp_jax.runs.calibration import calibrate, out_of_fold
from fbp_jax.runs.migrations import FORMAT
from fbp_jax.runs.run import Run
from fbp_jax.runs.summary import cautions
from fbp_jax.settings.data_source import Data
from fbp_jax.settings.resolve import idle_choices, resolve

log = logging.getLogger("fbp_jax")


def train(
    config: ConfigDict | str | Path | None = None,
    *,
    data: Data | None = None,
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
        workdir: The run's folder. The default is under `runs/`, named after the config or data and the method.
        method: One of `fbp_jax.settings.methods.METHODS`.
        overrides: Values by dotted key, such as `{"seed": 1, "data.read.images": "photos"}`.

    Raises:
        FbpError: If the input needs putting right. The message says how.
    """
    resolved = resolve(config, data=data, method=method, overrides=overrides)
    for sentence in idle_choices(resolved):
        log.warning("%s", sentence)
    if workdir is None:
        name = Path(resolved.data.path).stem if resolved.name == "own" else resolved.name
        workdir = Path("runs", f"{name}-{method}" if method else name)
    run = run_training(resolved, Path(workdir).expanduser().absolute())
    _warn_of(run)
    return run


def _warn_of(run: Run) -> None:
    for sentence in cautions(run.metrics):
        log.warning("%s", sentence)


def run_training(config: ConfigDict, folder: Path, shared: Path | None = None) -> Run:
    """Train, or go on training, in `folder`. Runs given one `shared` folder train a common stage only once."""
    check_parts(config)
    devices.start()
    devices.check_batch_size(config.batch_size)
    dataset = read(config)
    with ExitStack() as stack:

        def claim() -> None:
            stack.enter_context(run_folder.exclusive(folder))
            run_folder.require_same_config(folder, config)

        devices.on_main(claim)
        earlier = Run(folder) if devices.largest((folder / "run.json").exists()) else None
        prepared = prepare(dataset, config, earlier.framing if earlier else None)
        if earlier:
            run_folder.require_same_data(earlier, prepared, "Choose another --workdir.")
            devices.on_main(lambda: run_folder.update(folder, config=config.to_dict()))
        model, seconds = build_model(config, prepared.dataset.scale), {}
        backbones = functools.cache(lambda: starting_weights(config))

        def features(images: Images) -> np.ndarray:
            trained = (folder / "checkpoint").exists()
            weights, began = Run(folder).weights if trained else backbones(), time.monotonic()
            found = cached_features(config, weights, images)
            seconds["features"] = time.monotonic() - began
            return found

        inputs = Inputs(Images(prepared, config.data.resident_mb), features)
        if earlier and devices.largest((folder / "checkpoint").exists()):
            if not devices.largest(not _is_up_to_date(earlier, prepared)):
                log.info("The run in %s has finished already.", folder)
                devices.on_main(lambda: run_folder.store_data(folder, prepared))
                return Run(folder)
        else:
            if earlier and earlier.finished:
                log.warning("The run in %s has lost its checkpoint, and is trained again.", folder)
                devices.on_main(lambda: run_folder.update(folder, finished=False))
            with devices.one_blas_thread():
                _train(config, folder, shared, inputs, model, backbones, seconds)
        evaluation.evaluate_own_data(Run(folder), model, inputs)
        devices.on_main(lambda: _finish(folder))
    return Run(folder)


def _is_up_to_date(run: Run, prepared: Prepared) -> bool:
    """Whether a trained run's metrics stand. If a file that only training can make is damaged, that is an error."""
    _ = run.weights, run.splits, run.curves(), run.arrays("out_of_fold")
    try:
        _ = run.metrics, run.arrays("outputs")
    except FbpError:
        return False
    return run.finished and (run.folder / "predictions.csv").exists() and run_folder.is_current(run, prepared.dataset)


def _train(
    config: ConfigDict,
    folder: Path,
    shared: Path | None,
    inputs: Inputs,
    model: DiffusionModel,
    backbones: Callable[[], Tree],
    seconds: dict[str, float],
) -> None:
    """Train each of the run's models, and store them in its checkpoint."""
    prepared = inputs.images.prepared
    ratings = thin_votes(prepared.dataset, config.data.votes_per_image, config.seed)
    unit, splits = _split(config, folder, inputs, frozen=model.prior.input == "features")
    weights, start = dict(backbones()) if model.prior.input == "features" else {}, backbones()["backbone"]
    devices.on_main(lambda: run_folder.begin(folder, config, prepared, splits))

    dtype = devices.training_dtype(config.precision)
    learning = model if dtype == np.float32 else build_model(config, ratings.scale, dtype)
    with Journal(folder) as journal:
        of_run = Trainer(config, journal, folder / "resume", shared, prepared.fingerprint, seconds)
        for name, split in splits.items():
            data, trainer = TrainingSet(ratings, inputs, unit, split), of_run if name == FINAL else of_run.within(name)
            trained = paper.train(learning, data, start, trainer)
            with trainer.timing("calibration"):
                held_out = out_of_fold(config, trained, data, trainer)
                weights[name] = calibrate(model, trained, data, held_out)

    def store() -> None:
        for_audit = {"rows": splits[FINAL].known, "probs": held_out.probs, "score": held_out.score}
        write_arrays(folder / "out_of_fold.npz", for_audit)
        write_arrays(folder / "units.npz", {"unit": unit})
        run_folder.update(folder, format=FORMAT, version=VERSION, seconds=seconds, devices=jax.device_count())
        checkpoints.save(folder / "checkpoint", weights)

    devices.on_main(store)


def _split(config: ConfigDict, folder: Path, inputs: Inputs, *, frozen: bool) -> tuple[np.ndarray, dict[str, Split]]:
    """The images that are held out together, and each model's rows. A run that has begun keeps its split."""
    prepared, dataset = inputs.images.prepared, inputs.images.prepared.dataset
    for note in dataset.notes:
        log.info("%s", note)
    unit = units(len(dataset), prepared.copy_pairs, subjects=dataset.subjects)
    splits = make_splits(dataset, unit, config)  # Too little data is refused before any features are computed.
    recognises = frozen and sources(config)["backbone"].pretrained
    if recognises and dataset.subjects is None and len(pairs := find_lookalikes(inputs.features)):
        log.info("%d photos seem to show the same person as another, and are held out with it.", len(np.unique(pairs)))
        unit = units(len(dataset), prepared.copy_pairs, pairs)
        splits = make_splits(dataset, unit, config)
    if devices.largest((folder / "split.npz").exists()):
        splits = Run(folder).splits
    check_split(dataset, unit, splits[FINAL])
    log.info(
        "%s (%s prior) on %d x %s: %d training, %d validation and %d test images%s",
        *(config.method, config.prior.backbone, jax.device_count(), jax.local_devices()[0].device_kind),
        *(len(rows) for rows in vars(splits[FINAL]).values()),
        f", after {len(splits) - 1}-fold cross-validation" if len(splits) > 1 else "",
    )
    return unit, splits


def _finish(folder: Path) -> None:
    run_folder.update(folder, finished=True)
    shutil.rmtree(folder / "resume", ignore_errors=True)
