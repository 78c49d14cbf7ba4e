"""What follows the paper's stages: calibration, the limit for unfamiliar pictures, and predictions for the audit."""

import logging

import jax
import numpy as np
from ml_collections import ConfigDict

from fbp_jax.data.splits import spaced
from fbp_jax.engine.loop import Trainer
from fbp_jax.engine.optimizers import Tree
from fbp_jax.maths import novelty
from fbp_jax.model import build_prior
from fbp_jax.parts.diffusion_model import DiffusionModel
from fbp_jax.parts.interfaces import CalibrationSet, PriorOutput, TrainingSet
from fbp_jax.parts.paper import Trained

log = logging.getLogger("fbp_jax")

_MOST_TYPICAL_IMAGES = 600  # enough for the spread of the features


def out_of_fold(config: ConfigDict, trained: Trained, data: TrainingSet, trainer: Trainer) -> PriorOutput:
    """For the known rows. A fine-tuned prior has memorised its labels, so a ridge on its backbone speaks for it."""
    held_out, known = trained.prior.held_out, data.split.known
    if held_out is None:
        config = config.copy_and_resolve_references()
        config.prior.kind = "ridge"
        held_out = build_prior(config, data.ratings.scale).fit(data, None, trainer.within("audit")).held_out
    elif not len(data.split.test):  # With test images, the run's metrics give this warning.
        labels = data.ratings.labels[known]
        if (held_out.probs[known].argmax(1) == labels).sum() <= np.bincount(labels).max():
            log.warning("Out of fold, the prior is no more accurate than the majority class.")
    return jax.tree.map(lambda column: column[known], held_out)


def calibrate(model: DiffusionModel, trained: Trained, data: TrainingSet, out_of_fold: PriorOutput) -> Tree:
    """The trained weights, with the `readout`'s constants and the model of `novelty`."""
    accuracy = float((out_of_fold.probs.argmax(1) == data.ratings.labels[data.split.known]).mean())
    rows = model.readout.calibration_rows(data.split)
    outputs = model.predict(trained.weights, data.inputs, rows, trained.prior.held_out)
    images = CalibrationSet(data.ratings.take(rows), *outputs, data.unit[rows], np.isin(rows, data.split.val), accuracy)
    readout = model.readout.calibrate(images, trained.transition.matrix)
    readout["mean_diagonal"] = trained.transition.mean_diagonal

    typical = spaced(data.split.known, _MOST_TYPICAL_IMAGES)
    embeddings = model.predict_prior(trained.weights["prior"], data.inputs, typical, embed=True).embedding
    return trained.weights | {"readout": readout, "novelty": novelty.fit(embeddings, data.unit[typical])}
