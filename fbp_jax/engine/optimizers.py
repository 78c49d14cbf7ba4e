"""Optimisers, rate schedules, and the gradient step that every stage takes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

Tree = Any
Metrics = dict[str, jax.Array]


def half_cosine(rate: float, steps: int, warmup_share: float) -> optax.Schedule:
    """A straight climb from 0 to `rate`, then half a cosine down to 0 at `steps`."""
    return optax.warmup_cosine_decay_schedule(0.0, rate, int(warmup_share * steps), steps)


def _scale_by_amsgrad(b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> optax.GradientTransformation:
    """AMSGrad as PyTorch has it. Optax corrects the bias before the maximum, which makes steps smaller."""
    adam = optax.scale_by_adam(b1, b2, eps)

    def update(grads: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]:
        moments: Any = adam.update(grads, state[0])[1]
        peak = jax.tree.map(jnp.maximum, state[1], moments.nu)
        first, second = 1 - b1**moments.count, 1 - b2**moments.count
        return jax.tree.map(lambda m, v: m / first / (jnp.sqrt(v / second) + eps), moments.mu, peak), (
            moments,
            peak,
        )

    return optax.GradientTransformation(lambda p: (adam.init(p), jax.tree.map(jnp.zeros_like, p)), update)


def _clip_by_global_norm(largest: float) -> optax.GradientTransformation:
    """As one product, which XLA fuses into the update. With optax's own, it writes every gradient out once more."""

    def clip(grads: Tree, params: Tree) -> Tree:
        return optax.tree.scale(largest / jnp.maximum(optax.tree.norm(grads), largest), grads)

    return optax.stateless(clip)


def optimizer(
    name: str, rate: optax.ScalarOrSchedule, *, weight_decay: float = 0.0, clip_norm: float = 0.0
) -> optax.GradientTransformation:
    """`adam`, `amsgrad` or `nadam`. The weight decay is an L2 term in the gradient."""
    return optax.chain(
        _clip_by_global_norm(clip_norm) if clip_norm else optax.identity(),
        optax.add_decayed_weights(weight_decay) if weight_decay else optax.identity(),
        _scale_by_amsgrad() if name == "amsgrad" else optax.scale_by_adam(nesterov=name == "nadam"),
        optax.scale_by_learning_rate(rate),
    )


def moving_average(average: Tree, params: Tree, rate: float, updates: jax.Array) -> Tree:
    """The rate ramps up with the updates so far, or a short run's average would be mostly its random start."""
    return optax.incremental_update(params, average, 1 - jnp.minimum(rate, (1 + updates) / (10 + updates)))


def train_state(variables: Tree, tx: optax.GradientTransformation) -> Tree:
    """A network's variables with the optimiser's state."""
    return {"variables": variables, "optimizer": tx.init(variables["params"])}


def gradient_step(
    state: Tree, tx: optax.GradientTransformation, loss: Callable[[Tree], tuple[Metrics, Tree]]
) -> tuple[Tree, Metrics]:
    """One step for a `train_state`. `loss(variables)` gives metrics, "loss" among them, and new batch statistics."""
    variables = state["variables"]

    def objective(params: Tree) -> tuple[jax.Array, tuple[Metrics, Tree]]:
        metrics, statistics = loss(variables | {"params": params})
        return metrics["loss"], (metrics, statistics)

    grads, (metrics, statistics) = jax.grad(objective, has_aux=True)(variables["params"])
    updates, moments = tx.update(grads, state["optimizer"], variables["params"])
    variables = variables | statistics | {"params": optax.apply_updates(variables["params"], updates)}
    return {"variables": variables, "optimizer": moments}, metrics | {"grad_norm": optax.tree.norm(grads)}
