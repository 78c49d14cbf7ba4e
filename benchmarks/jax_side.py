"""The product's side of each piece of work. Each function yields the number of images just finished."""

import dataclasses
import functools
import tempfile
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fbp_jax.data.prepare import prepare, read
from fbp_jax.data.splits import Split
from fbp_jax.engine import devices
from fbp_jax.engine.features import extract, starting_weights
from fbp_jax.engine.feed import Feed
from fbp_jax.engine.journal import Journal
from fbp_jax.engine.loop import Stage, Trainer, advance, initial_state
from fbp_jax.model import Model
from fbp_jax.parts.interfaces import Job
from fbp_jax.parts.paper import current_weights, denoiser_stage
from fbp_jax.settings.resolve import resolve


def paper_job(table: Path, precision: str, **overrides: Any) -> Job:
    """The paper's recipe from random weights, training on every image of the table."""
    devices.start()
    overrides |= {"prior.weights": "none", "precision": precision}
    config = resolve("scut5500", data=table, overrides=overrides)
    prepared = prepare(read(config), config)
    rows = np.arange(len(prepared.dataset))
    # The stages take only the feed from their trainer: nothing is logged or saved.
    with tempfile.TemporaryDirectory() as scratch, Journal(Path(scratch)) as journal:
        trainer = Trainer(Feed(prepared, config.data.resident_mb), journal, Path(scratch), 0, 0)
    split = Split(rows, rows[:0], rows[:0])
    return Job(config, prepared.dataset, rows, split, trainer, starting_weights(config)["backbone"], lambda: rows)


def stages(job: Job) -> Iterator[Stage]:
    """The prior's stage, then the denoiser's around the untrained prior."""
    model = Model(job.config, job.data.scale, devices.training_dtype(job.config.precision))
    prior = model.prior.stage(job)
    yield prior
    variables = jax.device_get(initial_state(prior, 0)["variables"])
    fixed = {"prior": variables, "target": {}, "transition": np.eye(5, dtype=np.float32) * 0.9 + 0.02}
    yield denoiser_stage(model, job, fixed, {"label": job.data.labels})


def _train(job: Job, stage: Stage) -> Iterator[int]:
    stage = dataclasses.replace(stage, steps=55 * 2011)  # Calls as long as those of SCUT-FBP5500's stages.
    for _, _, metrics in advance(stage, initial_state(stage, 0), job.trainer.feed, 0):
        yield len(metrics["loss"]) * stage.batch_size


def _infer(job: Job, function: Any) -> Iterator[int]:
    for outputs in job.trainer.feed.outputs(function, np.tile(job.split.train, 1000), {}, images=True):
        yield len(jax.tree.leaves(outputs)[0])


def prior_step(table: Path, precision: str) -> Iterator[int]:
    job = paper_job(table, precision)
    return _train(job, next(stages(job)))


def denoiser_step(table: Path, precision: str) -> Iterator[int]:
    job = paper_job(table, precision)
    return _train(job, [*stages(job)][1])


def prior_inference(table: Path, precision: str) -> Iterator[int]:
    job = paper_job(table, precision)
    variables, model = initial_state(next(stages(job)), 0)["variables"], Model(job.config, job.data.scale)
    return _infer(job, functools.partial(model.guide, variables))


def evaluation(table: Path, precision: str) -> Iterator[int]:
    job = paper_job(table, precision)
    stage, model = [*stages(job)][1], Model(job.config, job.data.scale)
    weights = current_weights(initial_state(stage, 0), devices.place(stage.fixed))
    return _infer(job, functools.partial(model.outputs, weights))


def features(table: Path, precision: str) -> Iterator[int]:
    job = paper_job(table, precision, method="panel")
    function, variables = (
        devices.replicating(functools.partial(extract, job.config)),
        devices.place({"backbone": job.backbone}),
    )
    return _infer(job, lambda batch: function(variables, batch["image"]))


def matmul_rate(precision: str) -> float:
    """FLOP/s of a large matrix product on random data: the best of a few."""
    side = 2048 if devices.on_cpu() else 8192
    square = jax.random.normal(jax.random.key(0), (side, side), precision)
    product = devices.replicating(lambda x: jax.numpy.matmul(x, x, preferred_element_type="float32"))
    return 2 * side**3 / min(timeit.repeat(lambda: product(square).block_until_ready(), number=1, repeat=6))


def device_memory() -> int:
    return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
