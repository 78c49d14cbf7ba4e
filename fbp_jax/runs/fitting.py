"""The stages of one model, in order: prior, transition matrix, denoiser, calibration."""

import dataclasses
import logging

import numpy as np

from fbp_jax.data.splits import Split, partition
from fbp_jax.engine import devices
from fbp_jax.engine.feed import Columns, Feed
from fbp_jax.maths import novelty, transition
from fbp_jax.model import Model
from fbp_jax.parts import readouts as readout
from fbp_jax.parts.interfaces import Job, Tree, spaced
from fbp_jax.parts.paper import current_weights, denoiser_stage
from fbp_jax.parts.readouts import Arrays

log = logging.getLogger("fbp_jax")

_MOST_CALIBRATION_IMAGES = 3000
_MOST_TYPICAL_IMAGES = 600  # enough for a mean confidence, or for the spread of the features


def fit_model(job: Job, model: Model) -> tuple[Tree, Arrays]:
    """The model's weights, and out-of-fold `probs` and `score` for the rows of `job.split.known`.

    `model` is the float32 one that will predict. Training builds its own, in the training precision.
    """
    config, split, feed = job.config, job.split, job.trainer.feed
    learning = Model(config, job.data.scale, devices.training_dtype(config.precision))

    prior, columns = learning.prior.fit(job)
    with job.trainer.timing(job.stage_name("transition")):
        seen = _ask_prior(
            model, prior, feed, split.train, columns, ("probs", "score", "mean", "condition", "difficulty")
        )
        matrix, counted = _estimate_transition(job, model, learning, prior, columns, seen["probs"])
        log.info("%s: mean diagonal %.3f", job.stage_name("transition"), matrix.diagonal()[counted].mean())
        constants, target_columns = model.target.fit(job, seen)

    in_loss = matrix if config.correction.in_loss else np.eye(len(matrix), dtype=np.float32)
    fixed = {"prior": prior, "target": constants, "transition": in_loss}
    stage = denoiser_stage(learning, job, fixed, {"label": job.data.labels, **columns, **target_columns})

    def check(state: Tree) -> dict[str, float]:
        # For the curves alone: nothing is ever chosen by it.
        part, rows = ("val", split.val) if len(split.val) else ("test", split.test)
        if not len(rows):
            return {}
        rows = spaced(rows, max(100, _MOST_CALIBRATION_IMAGES // config.diffusion.samples))
        known = {name: column for name, column in columns.items() if part == "val" or name != "held_out"}
        raw = raw_outputs(model, current_weights(state, devices.place(fixed)), feed, rows, known)
        return {f"{part}_accuracy": float((raw["before"].argmax(1) == feed.prepared.dataset.labels[rows]).mean())}

    state = job.trainer.fit(dataclasses.replace(stage, check=check, check_every=config.diffusion.eval_every))
    weights = current_weights(state, fixed)

    with job.trainer.timing(job.stage_name("calibration")):
        out_of_fold = _out_of_fold(job, model, prior, columns)
        accuracy = float((out_of_fold["probs"].argmax(1) == job.data.labels[split.known]).mean())
        majority = np.bincount(job.data.labels[split.known]).max() / len(split.known)
        if not len(split.test) and not model.prior.sees_images and accuracy <= majority:
            log.warning(
                "Out of fold, the prior's accuracy is no better than the majority class's, %.1f%%.", 100 * majority
            )
        rows = _calibration_rows(split, config.diffusion.target == "histogram")
        raw = raw_outputs(model, devices.place(weights), feed, rows, columns)
        is_val = np.isin(rows, split.val)
        weights["readout"] = readout.calibrate(
            raw, job.data.take(rows), job.unit[rows], is_val, matrix, config.correction.at_inference, accuracy
        ) | {"counted": counted}
        typical = spaced(split.known, _MOST_TYPICAL_IMAGES)
        embeddings = _ask_prior(model, weights["prior"], feed, typical, columns, ("embedding",))["embedding"]
        weights["novelty"] = novelty.fit(embeddings, job.unit[typical])
    return weights, out_of_fold


def raw_outputs(model: Model, weights: Tree, feed: Feed, rows: np.ndarray, columns: Columns) -> Arrays:
    """`Model.outputs` for these rows, given weights that are on the devices."""

    def outputs(batch: dict) -> dict:
        return {name: value for name, value in model.outputs(weights, batch).items() if name != "embedding"}

    return feed.apply("Sampling", outputs, rows, columns, images=model.sees_images)


def _ask_prior(
    model: Model, variables: Tree, feed: Feed, rows: np.ndarray, columns: Columns, fields: tuple[str, ...]
) -> Arrays:
    placed = devices.place(variables)

    def ask(batch: dict) -> dict:
        guide = model.guide(placed, batch)
        return {field: getattr(guide, field) for field in fields}

    return feed.apply("Prior", ask, rows, columns, images=model.prior.sees_images)


def _estimate_transition(
    job: Job, model: Model, learning: Model, prior: Tree, columns: Columns, probs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The matrix, and which of its rows were counted from any image.

    `probs` are the prior's on the training rows: in-sample from a trained prior, held out from a ridge.
    """
    settings, rows, feed = job.config.correction, job.split.train, job.trainer.feed
    labels, identity = job.data.labels[rows], np.eye(len(job.data.scale), dtype=np.float32)
    if settings.estimate == "identity":
        return identity, np.ones(len(identity), bool)
    if settings.estimate == "votes":
        return transition.estimate(labels, job.data.histograms[rows]), identity[labels].any(0)
    if settings.estimate == "in_sample" and "held_out" in columns:
        probs = _ask_prior(model, prior, feed, rows, {"features": columns["features"]}, ("probs",))["probs"]
    if settings.estimate == "out_of_fold" and "held_out" not in columns:
        rng, probs = np.random.default_rng([job.config.seed, 3]), probs.copy()
        for number, part in enumerate(partition(rows, settings.folds, job.data.labels, job.unit, rng), 1):
            rest = Split(np.setdiff1d(rows, part), rows[:0], part)
            other, _ = learning.prior.fit(dataclasses.replace(job, split=rest, name=job.stage_name(f"part{number}")))
            probs[np.searchsorted(rows, part)] = _ask_prior(model, other, feed, part, {}, ("probs",))["probs"]
    return transition.estimate(probs.argmax(1), identity[labels]), identity[probs.argmax(1)].any(0)


def _out_of_fold(job: Job, model: Model, prior: Tree, columns: Columns) -> Arrays:
    """A fine-tuned prior has memorised its labels, so a ridge on its untouched backbone speaks for it."""
    if "held_out" not in columns:
        config = job.config.copy_and_resolve_references()
        config.prior.kind = "ridge"
        model = Model(config, job.data.scale)
        prior, columns = model.prior.fit(dataclasses.replace(job, name=job.stage_name("audit")))
    return _ask_prior(model, prior, job.trainer.feed, job.split.known, columns, ("probs", "score"))


def _calibration_rows(split: Split, has_interval: bool) -> np.ndarray:
    val = spaced(split.val, _MOST_CALIBRATION_IMAGES) if len(split.val) else split.val
    if has_interval:
        return np.union1d(val, spaced(split.train, _MOST_CALIBRATION_IMAGES))
    return val if len(val) else spaced(split.train, _MOST_TYPICAL_IMAGES)
