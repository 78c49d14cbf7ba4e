"""A whole run: from a config to a folder with a trained, evaluated model."""

import functools
import logging
import shutil
import time
from contextlib import ExitStack
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.errors import FbpError
from fbp_jax.core.storage import write_arrays
from fbp_jax.core.version import VERSION
from fbp_jax.data.images.lookalikes import find_lookalikes
from fbp_jax.data.prepare import Prepared, prepare, read
from fbp_jax.data.splits import FINAL, check_split, make_splits, thin_votes, units
from fbp_jax.engine import checkpoints, devices
from fbp_jax.engine.feature_cache import cached_features
from fbp_jax.engine.features import sources, starting_weights
from fbp_jax.engine.feed import Feed
from fbp_jax.engine.journal import Journal
from fbp_jax.engine.loop import Trainer
from fbp_jax.model import Model, check_parts
from fbp_jax.parts.interfaces import Job
from fbp_jax.runs import evaluation, workdir
from fbp_jax.runs.estimate import warn_if_long
from fbp_jax.runs.fitting import fit_model
from fbp_jax.runs.run import FORMAT, Run

log = logging.getLogger("fbp_jax")


def run_training(config: ConfigDict, folder: Path, shared: Path | None = None) -> Run:
    """Train, or go on training, in `folder`. Runs given one `shared` folder train a common stage only once."""
    check_parts(config)
    devices.start()
    devices.check_batch_size(config.batch_size)
    dataset = read(config)
    with ExitStack() as stack:

        def claim() -> None:
            stack.enter_context(workdir.exclusive(folder))
            workdir.require_same_config(folder, config)

        devices.on_main(claim)
        earlier = Run(folder) if devices.largest((folder / "run.json").exists()) else None
        prepared = prepare(dataset, config, earlier.framing if earlier else None)
        if earlier:
            workdir.require_same_data(earlier, prepared, "Choose another --workdir.")
            devices.on_main(lambda: workdir.update(folder, config=config.to_dict(), framing=vars(prepared.framing)))
        feed, model = Feed(prepared, config.data.resident_mb), Model(config, prepared.dataset.scale)
        if earlier and devices.largest((folder / "checkpoint").exists()):
            if not devices.largest(not _is_up_to_date(earlier, prepared)):
                log.info("The run in %s has finished already.", folder)
                devices.on_main(lambda: workdir.store_data(folder, prepared))
                return Run(folder)
        else:
            if earlier and earlier.finished:
                log.warning("The run in %s has lost its checkpoint, and is trained again.", folder)
                devices.on_main(lambda: workdir.update(folder, finished=False))
            with devices.one_blas_thread():
                _train(config, folder, shared, feed, model)
        evaluation.evaluate_own_data(Run(folder), model, feed)
        devices.on_main(lambda: _finish(folder))
    return Run(folder)


def _is_up_to_date(run: Run, prepared: Prepared) -> bool:
    """Whether a trained run's figures stand. If a file that only training can make is damaged, that is an error."""
    _ = run.weights, run.splits, run.curves(), run.arrays("out_of_fold")
    try:
        _ = run.metrics, run.arrays("outputs")
    except FbpError:
        return False
    return run.finished and (run.folder / "predictions.csv").exists() and workdir.is_current(run, prepared.dataset)


def _train(config: ConfigDict, folder: Path, shared: Path | None, feed: Feed, model: Model) -> None:
    """Train each of the run's models, and store them in its checkpoint."""
    prepared, dataset = feed.prepared, feed.prepared.dataset
    for note in dataset.notes:
        log.info("%s", note)
    unit = units(len(dataset), prepared.copy_pairs, subjects=dataset.subjects)
    begun = devices.largest((folder / "split.npz").exists())
    splits = Run(folder).splits if begun else make_splits(dataset, unit, config)
    data = thin_votes(dataset, config.data.votes_per_image, config.seed)
    if devices.on_cpu():
        held_out = len(dataset) - len(splits[FINAL].train)
        warn_if_long(config, len(splits[FINAL].train) * (4 if config.data.enlarge else 1), held_out, len(splits))
    backbones = starting_weights(config)
    seconds: dict[str, float] = {}

    @functools.cache
    def features() -> np.ndarray:
        began = time.monotonic()
        found = cached_features(config, backbones, feed)
        seconds["features"] = time.monotonic() - began
        return found

    recognises = not model.prior.sees_images and sources(config)["backbone"].pretrained
    if recognises and dataset.subjects is None and len(pairs := find_lookalikes(features())):
        unit = units(len(dataset), prepared.copy_pairs, pairs)
        splits = splits if begun else make_splits(dataset, unit, config)
        log.info("%d photos seem to show the same person as another, and are held out with it.", len(np.unique(pairs)))
    check_split(dataset, unit, splits[FINAL])
    log.info(
        "%s (%s prior) on %d x %s: %d training, %d validation and %d test images%s",
        *(config.method, config.prior.backbone, jax.device_count(), jax.local_devices()[0].device_kind),
        *(len(rows) for rows in vars(splits[FINAL]).values()),
        f", after {len(splits) - 1}-fold cross-validation" if len(splits) > 1 else "",
    )
    if not begun:
        devices.on_main(lambda: workdir.begin(folder, config, prepared, splits))
    devices.on_main(lambda: workdir.store_data(folder, prepared))

    weights = {} if model.prior.sees_images else dict(backbones)
    with Journal(folder) as journal:
        trainer = Trainer(feed, journal, folder / "resume", config.seed, config.checkpoint_seconds, shared, seconds)
        for name, split in splits.items():
            job = Job(config, data, unit, split, trainer, backbones["backbone"], features, name)
            weights[name], out_of_fold = fit_model(job, model)

    def store() -> None:
        write_arrays(folder / "out_of_fold.npz", out_of_fold | {"rows": splits[FINAL].known})
        write_arrays(folder / "units.npz", {"unit": unit})
        workdir.update(folder, format=FORMAT, version=VERSION, seconds=seconds, devices=jax.device_count())
        checkpoints.save(folder / "checkpoint", weights)

    devices.on_main(store)


def _finish(folder: Path) -> None:
    workdir.update(folder, finished=True)
    shutil.rmtree(folder / "resume", ignore_errors=True)
