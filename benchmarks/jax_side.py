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
from ml_collections import ConfigDict

from fbp_jax.data.prepare import prepare
from fbp_jax.data.splits import Split
from fbp_jax.data.traits import read_traits
from fbp_jax.engine import devices
from fbp_jax.engine.features import extract, place_weights, starting_weights
from fbp_jax.engine.feed import Images, Inputs, map_batches
from fbp_jax.engine.journal import Journal
from fbp_jax.engine.loop import Stage, Trainer, advance, initial_state
from fbp_jax.model import build_model
from fbp_jax.parts.interfaces import TrainingSet
from fbp_jax.parts.paper import current_weights, denoiser_stage
from fbp_jax.settings.resolve import resolve


def paper_recipe(table: Path, precision: str, **overrides: Any) -> tuple[ConfigDict, TrainingSet]:
    """The paper's recipe from random weights, training on every image of the table."""
    devices.start()
    config = resolve("scut5500", data=table, overrides=overrides | {"prior.weights": "none", "precision": precision})
    prepared = prepare(read_traits(config)[0], config)
    rows = np.arange(len(prepared.dataset))
    inputs = Inputs(Images(prepared, config.data.resident_mb), lambda: rows)
    return config, TrainingSet(prepared.dataset, inputs, rows, Split(rows, rows[:0], rows[:0]))


def stages(config: ConfigDict, data: TrainingSet) -> Iterator[Stage]:
    """The prior's stage, then the denoiser's around the untrained prior."""
    with tempfile.TemporaryDirectory() as scratch, Journal(Path(scratch)) as journal:
        trainer = Trainer(config, journal, Path(scratch))  # It only makes the stages: nothing is logged or saved.
    model = build_model(config, data.ratings.scale, devices.training_dtype(config.precision))
    prior = model.prior.stage(data, starting_weights(config)["backbone"], trainer)
    yield prior
    variables = jax.device_get(initial_state(prior, 0)["variables"])
    fixed = {"prior": variables, "target": {}, "transition": np.eye(5, dtype=np.float32) * 0.9 + 0.02}
    yield denoiser_stage(model, data, trainer, fixed, {"held_out": None})


def _train(stage: Stage) -> Iterator[int]:
    stage = dataclasses.replace(stage, steps=55 * 2011)  # Calls as long as those of SCUT-FBP5500's stages.
    for _, _, metrics in advance(stage, initial_state(stage, 0), 0):
        yield len(metrics["loss"]) * stage.batch_size


def _infer(data: TrainingSet, function: Any) -> Iterator[int]:
    for outputs in map_batches(function, np.tile(data.split.train, 1000), data.inputs.columns("image")):
        yield len(jax.tree.leaves(outputs)[0])


def prior_step(table: Path, precision: str) -> Iterator[int]:
    return _train(next(stages(*paper_recipe(table, precision))))


def denoiser_step(table: Path, precision: str) -> Iterator[int]:
    return _train([*stages(*paper_recipe(table, precision))][1])


def prior_inference(table: Path, precision: str) -> Iterator[int]:
    config, data = paper_recipe(table, precision)
    variables, model = (
        initial_state(next(stages(config, data)), 0)["variables"],
        build_model(config, data.ratings.scale),
    )
    return _infer(data, lambda batch: model.predict_prior_batch(variables, batch["image"]))


def evaluation(table: Path, precision: str) -> Iterator[int]:
    config, data = paper_recipe(table, precision)
    stage, model = [*stages(config, data)][1], build_model(config, data.ratings.scale)
    weights = current_weights(initial_state(stage, 0), devices.place(stage.fixed))
    return _infer(data, functools.partial(model.predict_batch, weights))


def features(table: Path, precision: str) -> Iterator[int]:
    config, data = paper_recipe(table, precision, method="panel")
    function, variables = (
        devices.replicating(functools.partial(extract, config)),
        place_weights(starting_weights(config)),
    )
    return _infer(data, lambda batch: function(variables, batch["image"]))


def matmul_rate(precision: str) -> float:
    """FLOP/s of a large matrix product on random data: the best of a few."""
    side = 2048 if devices.on_cpu() else 8192
    square = jax.random.normal(jax.random.key(0), (side, side), precision)
    product = devices.replicating(lambda x: jax.numpy.matmul(x, x, preferred_element_type="float32"))
    return 2 * side**3 / min(timeit.repeat(lambda: product(square).block_until_ready(), number=1, repeat=6))


def device_memory() -> int:
    return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
