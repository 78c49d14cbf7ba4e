"""A whole run: from a config to a folder with a trained, evaluated model."""

import functools
import logging
import shutil
from contextlib import ExitStack
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from fbp_jax import checkpoints, devices, evaluation
from fbp_jax.data.feed import Feed
from fbp_jax.data.framing import Framing
from fbp_jax.data.prepare import prepare, read
from fbp_jax.data.splits import FINAL, make_splits, thin_votes, units
from fbp_jax.feature_cache import cached_features
from fbp_jax.features import starting_weights
from fbp_jax.model import Model, check_parts
from fbp_jax.parts.base import Job
from fbp_jax.run import FORMAT, Run
from fbp_jax.storage import write_arrays
from fbp_jax.training import workdir
from fbp_jax.training.estimate import warn_if_long
from fbp_jax.training.fit import fit_model
from fbp_jax.training.journal import Journal
from fbp_jax.training.loop import Trainer
from fbp_jax.version import VERSION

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
        prepared = prepare(dataset, config, Framing(**earlier.record["framing"]) if earlier else None)
        if earlier:
            workdir.require_same_data(earlier, prepared, "Choose another --workdir.")
        if earlier and earlier.finished:
            log.info("The run in %s has finished already.", folder)
            devices.on_main(lambda: _finish(folder, config=config.to_dict()))
            return Run(folder)
        for note in prepared.dataset.notes:
            log.info("%s", note)
        unit = units(prepared.pixel_hashes, prepared.dataset.subjects)
        begun = earlier and devices.largest((folder / "split.npz").exists())
        splits = earlier.splits if earlier and begun else make_splits(prepared.dataset, unit, config)
        data = thin_votes(prepared.dataset, config.data.votes_per_image, config.seed)
        sizes = [len(rows) for rows in vars(splits[FINAL]).values()]
        log.info(
            "%s on %d x %s: %d training, %d validation and %d test images%s",
            *(config.method, jax.device_count(), jax.local_devices()[0].device_kind, *sizes),
            f", after {len(splits) - 1}-fold cross-validation" if len(splits) > 1 else "",
        )
        if devices.on_cpu():
            warn_if_long(config, sizes[0] * (4 if config.data.enlarge else 1), sizes[1] + sizes[2], len(splits))
        stack.enter_context(devices.one_blas_thread())
        backbones = starting_weights(config)
        devices.on_main(lambda: workdir.begin(folder, config, prepared, data, splits))

        feed, model = Feed(prepared, config.data.resident_mb), Model(config, data.scale)
        if not devices.largest((folder / "checkpoint").exists()):
            journal = stack.enter_context(Journal(folder))
            trainer = Trainer(feed, journal, folder / "resume", config.seed, config.checkpoint_seconds, shared)

            @functools.cache
            def features() -> np.ndarray:
                with trainer.timing("features"):
                    return cached_features(config, backbones, feed)

            weights = {} if model.prior.sees_images else dict(backbones)
            for name, split in splits.items():
                job = Job(config, data, unit, split, trainer, backbones["backbone"], features, name)
                weights[name], out_of_fold = fit_model(job, model)

            def store() -> None:
                write_arrays(folder / "out_of_fold.npz", out_of_fold | {"rows": splits[FINAL].known})
                workdir.update(
                    folder, format=FORMAT, version=VERSION, seconds=trainer.seconds, devices=jax.device_count()
                )
                checkpoints.save(folder / "checkpoint", weights)

            devices.on_main(store)
        evaluation.evaluate_held_out(Run(folder), model, feed)
        devices.on_main(lambda: _finish(folder))
    return Run(folder)


def _finish(folder: Path, **changes: object) -> None:
    workdir.update(folder, finished=True, **changes)
    shutil.rmtree(folder / "resume", ignore_errors=True)
