"""What follows the paper's stages: calibration, novelty, predictions for the audit, and the consensus."""

import dataclasses
import logging
from collections.abc import Sequence

import jax
import numpy as np
from ml_collections import ConfigDict

from fbp_jax.data.splits import Split, spaced
from fbp_jax.engine.loop import Trainer
from fbp_jax.engine.optimizers import Tree
from fbp_jax.maths import novelty
from fbp_jax.maths.calibration import FEWEST_TO_JUDGE
from fbp_jax.model import build_prior
from fbp_jax.parts.diffusion_model import DiffusionModel
from fbp_jax.parts.interfaces import CalibrationSet, PriorOutput, TrainingSet, Unseen
from fbp_jax.parts.paper import Trained
from fbp_jax.runs import consensus
from fbp_jax.runs.run_data import RunData
from fbp_jax.runs.training_sets import fit_together, training_sets

log = logging.getLogger("fbp_jax")

_MOST_REFITTED = 20_000  # images. With more, a fifth of them adds too little to be worth a second fit.
_MOST_TYPICAL_IMAGES = 600  # enough for the spread of the features


def out_of_fold(
    config: ConfigDict, trained: Trained, data: TrainingSet, trainer: Trainer
) -> tuple[PriorOutput, np.ndarray]:
    """Predictions for the known rows, and the guess at their error.

    A fine-tuned prior has memorised its labels, so a ridge on its untouched backbone speaks for it.
    """
    (variables, held_out), known = trained.prior, data.split.known
    if held_out is None:
        config = config.copy_and_resolve_references()
        config.prior.kind = "ridge"
        variables, held_out = build_prior(config, data.ratings.scale).fit(data, None, trainer.within("audit"))
    elif config.data.test_share == 0:  # With test images, the run's metrics give this warning.
        labels = data.ratings.labels[known]
        if (held_out.probs[known].argmax(1) == labels).sum() <= np.bincount(labels).max():
            log.warning("Out of fold, the prior is no more accurate than the majority class.")
    return jax.tree.map(lambda column: column[known], held_out), variables["votes"]["guess"]


def calibrate(model: DiffusionModel, trained: Trained, data: TrainingSet, out_of_fold: PriorOutput) -> Tree:
    """The constants of the model's readout."""
    ratings, known = dataclasses.replace(data.ratings, ratings=None), data.split.known
    accuracy = float((out_of_fold.probs.argmax(1) == ratings.labels[known]).mean())
    rows = model.readout.calibration_rows(data.split)
    prior, samples = model.predict(trained.weights, data.inputs, rows, trained.prior.held_out)
    own, unseen = (
        Unseen(ratings.take(rows), prior, data.unit[rows]),
        Unseen(ratings.take(known), out_of_fold, data.unit[known]),
    )
    if trained.prior.held_out is None:
        # With few validation images, a fine-tuned prior is taken to err no less than the ridge that stands in for it.
        stand_in = unseen._replace(prior=out_of_fold._replace(error=None))
        candidates = [own] if len(data.split.val) >= FEWEST_TO_JUDGE else [own, stand_in]
        unseen = max(candidates, key=lambda each: np.square(each.ratings.scores - each.prior.score).mean())
    images = CalibrationSet(own.ratings, prior, samples, own.unit, np.isin(rows, data.split.val), accuracy, unseen)
    constants = model.readout.calibrate(images, trained.transition.matrix)
    return constants | {"mean_diagonal": trained.transition.mean_diagonal}


def fit_novelty(model: DiffusionModel, trained: Trained, data: TrainingSet) -> Tree:
    typical = spaced(data.split.known, _MOST_TYPICAL_IMAGES)
    embeddings = model.predict_prior(trained.weights["prior"], data.inputs, typical, embed=True).embedding
    return novelty.fit(embeddings, data.unit[typical])


def fit_consensus(
    models: Sequence[DiffusionModel],
    data: RunData,
    sets: Sequence[TrainingSet],
    unit: np.ndarray,
    priors: Sequence[Tree],
    scores: Sequence[np.ndarray],
    trainer: Trainer,
) -> list[consensus.Arrays]:
    """For every rated image, from the final model's `priors` and their held-out `scores` for its known rows."""
    ratings, everything = [own.ratings for own in sets], np.arange(len(unit))
    if any(len(own.split.test) for own in sets) and len(unit) <= _MOST_REFITTED:
        # The test images' votes help here. No metric is computed from a consensus.
        split = Split(everything, everything[:0], everything[:0])
        sets = training_sets(data, ratings, unit, split)
        fitted = fit_together(models, data, sets, unit, split, trainer.within("consensus"))
        priors, scores = [each.variables for each in fitted], [each.held_out.score for each in fitted]
    predictions = [np.empty(len(own)) for own in ratings]
    for predicted, model, own, variables, known in zip(predictions, models, sets, priors, scores, strict=True):
        predicted[own.split.known] = known
        if len(own.split.test):
            predicted[own.split.test] = model.predict_prior(variables, own.inputs, own.split.test).score
    rows, of_votes = [trait.rows for trait in data.traits], [variables["votes"] for variables in priors]
    return consensus.estimate(ratings, rows, predictions, of_votes, raters=trainer.config.prior.raters)
