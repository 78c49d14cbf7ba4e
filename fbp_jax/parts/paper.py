"""The stage that trains the denoiser, for every method."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from fbp_jax.engine.feed import Batch, Columns
from fbp_jax.engine.loop import Stage
from fbp_jax.engine.optimizers import Metrics, descend, half_cosine, learner, optimizer
from fbp_jax.maths.diffusion import antithetic_timesteps
from fbp_jax.model import Model
from fbp_jax.parts.interfaces import Job, Tree, training_images
from fbp_jax.parts.losses import LOSSES, Trial

_ONLY_AT_INFERENCE = ("diffusion.sampl", "diffusion.eval_every", "correction.at_inference")


def denoiser_stage(model: Model, job: Job, fixed: Tree, columns: Columns) -> Stage:
    """`fixed` has the `prior`'s variables, the `target`'s constants and the `transition` for the loss."""
    config, settings = model.config, model.config.diffusion
    steps = min(job.steps(settings.epochs), settings.max_steps or job.steps(settings.epochs))
    rate = half_cosine(settings.learning_rate, steps, settings.warmup_share)
    tx = optimizer(settings.optimizer, rate, clip_norm=settings.clip_norm)
    prior_tx = model.prior.optimizer(steps) if model.prior.keeps_learning else None

    def objective(prior: Tree, fixed: Tree, batch: Batch, key: jax.Array) -> Any:
        """The loss on this batch, as a function of the bound denoiser."""
        draw_key, time_key, noise_key = jax.random.split(key, 3)
        guide = model.prior.guide(prior, batch)
        draw = model.target.draw(fixed["target"], guide, batch, draw_key)
        t = antithetic_timesteps(time_key, len(draw.clean), settings.num_steps)
        noise = jax.random.normal(noise_key, draw.clean.shape)

        def loss(denoiser: Any) -> Metrics:
            encoding = denoiser.encode(batch["image"], True) if model.encodes else None

            def predict(noisy: jax.Array, condition: jax.Array) -> jax.Array:
                return denoiser(encoding, noisy, condition, t, True)

            trial = Trial(
                model.schedule,
                draw,
                t[:, None],
                noise,
                guide.streams,
                fixed["transition"],
                settings.temperature,
                predict,
            )
            return LOSSES[settings.loss](trial)

        return loss

    def init(key: jax.Array, fixed: Tree) -> Tree:
        batch = {name: jnp.ones((2, *column.shape[1:]), column.dtype) for name, column in columns.items()}
        batch["image"] = jnp.zeros((2, config.data.image_size, config.data.image_size, 3))
        variables = nn.init(objective(fixed["prior"], fixed, batch, key), model.denoiser)(key)
        state = {"denoiser": learner(variables, tx)}
        if settings.ema:
            state |= {"average": variables["params"], "averaged": jnp.zeros(())}
        if prior_tx:
            state["prior"] = learner(fixed["prior"], prior_tx)
        return state

    def step(state: Tree, fixed: Tree, batch: Batch, key: jax.Array) -> tuple[Tree, Metrics]:
        image_key, key = jax.random.split(key)
        if model.sees_images:
            batch = batch | {"image": training_images(batch, image_key, config)}
        loss = objective(current_weights(state, fixed)["prior"], fixed, batch, key)
        state = dict(state)
        state["denoiser"], metrics = descend(state["denoiser"], tx, nn.apply(loss, model.denoiser, ["batch_stats"]))
        if settings.ema:
            # Without this ramp a short run's average would be mostly its random start.
            keep = jnp.minimum(settings.ema, (1 + state["averaged"]) / (10 + state["averaged"]))
            params = state["denoiser"]["variables"]["params"]
            state["average"] = optax.incremental_update(params, state["average"], 1 - keep)
            state["averaged"] += 1
        if prior_tx:
            state["prior"], of_prior = model.prior.learn(state["prior"], prior_tx, batch)
            metrics["prior_loss"] = of_prior["loss"]
        return state, metrics

    ignored = _ONLY_AT_INFERENCE + (() if config.correction.in_loss else ("correction.",))
    return Stage(
        job.stage_name("diffusion"),
        init,
        step,
        fixed=fixed,
        steps=steps,
        batch_size=config.batch_size,
        examples=job.examples,
        columns=columns,
        images=model.sees_images,
        identity=job.identity("diffusion", ignoring=ignored),
    )


def current_weights(state: Tree, fixed: Tree) -> Tree:
    """What `Model.outputs` needs, from this stage's state."""
    denoiser = state["denoiser"]["variables"]
    return {
        "prior": state["prior"]["variables"] if "prior" in state else fixed["prior"],
        "denoiser": denoiser | {"params": state["average"]} if "average" in state else denoiser,
        "target": fixed["target"],
    }
