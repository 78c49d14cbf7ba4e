"""FBP-Diffusion's training, from top to bottom: its three stages, then its loss.

Every method takes these stages, with its own parts. The comments describe the paper's. Eqs. 1 to 8 are in
`maths/diffusion.py`, but for the noise loss, which is here with Eqs. 9 and 10.
"""

import dataclasses
import logging
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fbp_jax.data.splits import Split, partition, spaced
from fbp_jax.engine.feed import Batch, Columns, example_batch
from fbp_jax.engine.loop import Stage, Trainer
from fbp_jax.engine.optimizers import Metrics, Tree, gradient_step, half_cosine, moving_average, optimizer, train_state
from fbp_jax.engine.precise_norm import precise_statistics
from fbp_jax.maths import transition
from fbp_jax.maths.diffusion import antithetic_timesteps, label_log_probs
from fbp_jax.parts.diffusion_model import DiffusionModel
from fbp_jax.parts.interfaces import FittedPrior, TrainingSet, Trial

log = logging.getLogger("fbp_jax")

_MOST_CHECKED_SAMPLES = 3000
_MOST_NORM_BATCHES = 1000


class Trained(NamedTuple):
    weights: Tree
    prior: FittedPrior
    transition: transition.Estimate


def train(
    model: DiffusionModel, data: TrainingSet, backbone: Tree, trainer: Trainer, prior: FittedPrior | None = None
) -> Trained:
    """A `prior` that is given was fitted together with those of other traits."""
    # Stage 1. Fine-tune MobileViT with cross-entropy, and freeze it. Its softmax output is the prior, f.
    prior = prior or model.prior.fit(data, backbone, trainer)

    # Stage 2. Count its predictions against the labels, for the transition matrix M.
    with trainer.timing("transition"):
        rows = data.split.train
        if prior.held_out is None:
            on_training = model.predict_prior(prior.variables, data.inputs, rows)
        else:
            on_training = jax.tree.map(lambda column: column[rows], prior.held_out)
        matrix = _estimate_transition(model, data, backbone, trainer, prior, on_training.probs)
    if model.denoiser is None:
        return Trained({"prior": prior.variables, "denoiser": {}, "target": {}}, prior, matrix)
    log.info("%stransition: mean diagonal %.3f", trainer.prefix, matrix.mean_diagonal)

    # Stage 3. Train the denoiser to undo noise that is added to the label, around f.
    constants, columns = model.target.fit(data, on_training)
    in_loss = matrix.matrix if model.correction.in_loss else np.eye(len(matrix.matrix), dtype=np.float32)
    fixed = {"prior": prior.variables, "target": constants, "transition": in_loss}
    stage = denoiser_stage(model, data, trainer, fixed, {**columns, "held_out": prior.held_out})
    weights = current_weights(trainer.fit(stage), fixed)
    if model.settings.precise_norm and "batch_stats" in weights["denoiser"]:  # not in the paper
        weights = _with_precise_norm(model, stage, weights, trainer)
    return Trained(weights, prior, matrix)


def denoiser_stage(model: DiffusionModel, data: TrainingSet, trainer: Trainer, fixed: Tree, columns: Columns) -> Stage:
    """`fixed` has the `prior`'s variables, the `target`'s constants and the `transition` for the loss."""
    settings, held_out = model.settings, columns["held_out"]
    inputs = model.encoder_inputs if held_out else (*model.encoder_inputs, model.prior.input)
    columns = {"label": data.ratings.labels, **data.inputs.columns(*inputs), **columns}
    steps = trainer.steps(data.split.train, settings.epochs)
    steps = min(steps, settings.max_steps or steps)
    rate = half_cosine(settings.learning_rate, steps, settings.warmup_share)
    tx = optimizer(settings.optimizer, rate, clip_norm=settings.clip_norm)
    prior_learner = model.prior.learner(steps)

    def init(key: jax.Array, fixed: Tree) -> Tree:
        variables = nn.init(_objective(model, fixed, fixed, example_batch(columns), key), model.denoiser)(key)
        state = {"denoiser": train_state(variables, tx)}
        if settings.ema:
            state |= {"average": variables["params"], "averaged": jnp.zeros(())}
        if prior_learner:
            state["prior"] = train_state(fixed["prior"], prior_learner.optimizer)
        return state

    def step(state: Tree, fixed: Tree, batch: Batch, key: jax.Array) -> tuple[Tree, Metrics]:
        objective = _objective(model, current_weights(state, fixed), fixed, batch, key)
        loss = nn.apply(objective, model.denoiser, ["batch_stats"])
        state = dict(state)
        state["denoiser"], metrics = gradient_step(state["denoiser"], tx, loss)
        if settings.ema:
            params = state["denoiser"]["variables"]["params"]
            state["average"] = moving_average(state["average"], params, settings.ema, state["averaged"])
            state["averaged"] += 1
        if prior_learner:
            state["prior"], of_prior = prior_learner.step(state["prior"], batch)
            metrics["prior_loss"] = of_prior["loss"]
        return state, metrics

    def check(state: Tree) -> dict[str, float]:
        """An accuracy for the curves. Nothing is ever chosen by it."""
        part, rows, known = (
            ("val", data.split.val, held_out) if len(data.split.val) else ("test", data.split.test, None)
        )
        if not len(rows):
            return {}
        rows = spaced(rows, max(100, _MOST_CHECKED_SAMPLES // settings.samples))
        _, samples = model.predict(jax.device_get(current_weights(state, fixed)), data.inputs, rows, known)
        labels = data.inputs.images.prepared.dataset.labels[rows]  # from all the votes, even if training has fewer
        return {f"{part}_accuracy": float((samples.probs.argmax(1) == labels).mean())}

    stage = trainer.stage("diffusion", init, step, fixed, steps, data.split.train, columns)
    return dataclasses.replace(stage, check=check, check_every=settings.eval_every)


def _objective(model: DiffusionModel, weights: Tree, fixed: Tree, batch: Batch, key: jax.Array) -> Any:
    """The loss on this batch, as a function of the bound denoiser."""
    target_key, time_key, noise_key = jax.random.split(key, 3)
    prior = batch["held_out"] or model.prior.predict(weights["prior"], batch[model.prior.input])
    target = model.target.training_batch(fixed["target"], prior, batch, target_key)
    t = antithetic_timesteps(time_key, len(target.clean), model.settings.num_steps)
    noise = jax.random.normal(noise_key, target.clean.shape)

    def loss(denoiser: Any) -> Metrics:
        encoding = denoiser.encode(batch[model.encoder_inputs[0]], True) if model.encoder_inputs else None

        def predict(noisy: jax.Array, condition: jax.Array) -> jax.Array:
            return denoiser(encoding, noisy, condition, t, True)

        correction = fixed["transition"], model.settings.temperature
        return model.loss(Trial(model.schedule, target, t[:, None], noise, prior.streams, *correction, predict))

    return loss


def _with_precise_norm(model: DiffusionModel, stage: Stage, weights: Tree, trainer: Trainer) -> Tree:
    """Training leaves the statistics of its last few batches, and the sampler magnifies their chance error."""

    def step(statistics: Tree, fixed: Tree, batch: Batch, key: jax.Array) -> tuple[Tree, Metrics]:
        loss = nn.apply(_objective(model, fixed, fixed, batch, key), model.denoiser, ["batch_stats"])
        return loss(fixed["denoiser"] | {"batch_stats": statistics})[1]["batch_stats"], {}

    steps = min(_MOST_NORM_BATCHES, max(1, stage.steps // 10))
    measuring = dataclasses.replace(stage, step=trainer.augmenting(step), fixed=stage.fixed | weights, steps=steps)
    statistics = precise_statistics(measuring, weights["denoiser"]["batch_stats"], model.seed)
    return weights | {"denoiser": weights["denoiser"] | {"batch_stats": statistics}}


def harmonic_loss(trial: Trial) -> Metrics:
    """Dynamic loss correction: the noise loss, and the cross-entropy of the implied label after the matrix."""
    target, (noisy, predicted) = trial.target, trial.run()
    noise_loss = trial.mean_square(trial.noise - predicted)  # Eq. 5
    implied = trial.schedule.remove_noise(noisy, target.mean, predicted, trial.t)
    log_probs = transition.corrected_log_probs(label_log_probs(implied, trial.temperature), trial.transition)
    # Eq. 9. The floor on the matrix can lift a probability a rounding error above 1.
    class_loss = jnp.maximum(-(target.weight * (target.clean * log_probs).sum(-1)).sum(), 0)
    return {"loss": harmonic_mean(noise_loss, class_loss), "noise_loss": noise_loss, "class_loss": class_loss}


def harmonic_mean(noise_loss: jax.Array, class_loss: jax.Array) -> jax.Array:
    """Eq. 10, with its bracket put right. Gradients flow through its weights."""
    return 2 * noise_loss * class_loss / (noise_loss + class_loss + 1e-12)


def current_weights(state: Tree, fixed: Tree) -> Tree:
    """What the model predicts with, from the third stage's state."""
    denoiser = state["denoiser"]["variables"]
    return {
        "prior": state["prior"]["variables"] if "prior" in state else fixed["prior"],
        "denoiser": denoiser | {"params": state["average"]} if "average" in state else denoiser,
        "target": fixed["target"],
    }


def _estimate_transition(
    model: DiffusionModel, data: TrainingSet, backbone: Tree, trainer: Trainer, prior: FittedPrior, probs: np.ndarray
) -> transition.Estimate:
    """`probs` are for the training rows: held out if the prior can tell, and else in sample, as the paper has them."""
    settings, rows, ratings = model.correction, data.split.train, data.ratings
    identity = np.eye(len(ratings.scale))
    if settings.estimate == "identity":
        return transition.estimate(np.arange(len(identity)), identity)
    if settings.estimate == "votes":
        return transition.estimate(ratings.labels[rows], ratings.histograms[rows])
    if settings.estimate == "in_sample" and prior.held_out is not None:
        probs = model.predict_prior(prior.variables, data.inputs, rows).probs
    if settings.estimate == "out_of_fold" and prior.held_out is None:
        rng, probs = np.random.default_rng([model.seed, 3]), probs.copy()
        for number, part in enumerate(partition(rows, settings.folds, ratings.labels, data.unit, rng), 1):
            rest = dataclasses.replace(data, split=Split(np.setdiff1d(rows, part), rows[:0], part))
            other = model.prior.fit(rest, backbone, trainer.within(f"part{number}"))
            probs[np.searchsorted(rows, part)] = model.predict_prior(other.variables, data.inputs, part).probs
    return transition.estimate(probs.argmax(1), identity[ratings.labels[rows]])
