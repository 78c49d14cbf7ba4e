"""Precise BatchNorm (Wu and Johnson, 2021): a trained network's statistics, measured again over many batches."""

import dataclasses
from collections import deque

import jax

from fbp_jax.engine import devices
from fbp_jax.engine.feed import Batch
from fbp_jax.engine.loop import Stage, advance
from fbp_jax.engine.optimizers import Metrics, Tree


def precise_statistics(stage: Stage, running: Tree, seed: int) -> Tree:
    """The mean of the `running` statistics over a stage whose step updates them, and nothing else."""

    def step(state: Tree, fixed: Tree, batch: Batch, key: jax.Array) -> tuple[Tree, Metrics]:
        running, _ = stage.step(state["running"], fixed, batch, key)
        mean = jax.tree.map(lambda total, new: total + new / stage.steps, state["mean"], running)
        return {"running": running, "mean": mean}, {}

    start = devices.place({"running": running, "mean": jax.tree.map(lambda x: 0 * x, running)})
    [(_, state, _)] = deque(advance(dataclasses.replace(stage, step=step), start, seed), maxlen=1)
    return jax.device_get(state["mean"])
