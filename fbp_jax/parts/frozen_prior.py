"""Priors on frozen features. `maths/panel.py` fits them."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Scale
from fbp_jax.core.progress import working
from fbp_jax.engine.feed import Input
from fbp_jax.engine.loop import Trainer
from fbp_jax.engine.optimizers import Tree
from fbp_jax.maths import expansion, panel
from fbp_jax.maths.calibration import class_chances
from fbp_jax.models.network import ImageNetwork
from fbp_jax.parts.interfaces import Array, FittedPrior, Prior, PriorOutput, TrainingSet

_DIFFICULTIES = (0.5, 2)


class RidgePrior(Prior):
    """Predicts the shares of the votes, the majority class and the mean score from cached features."""

    input: Input = "features"

    def __init__(self, settings: ConfigDict, scale: Scale, backbone: Callable[[], ImageNetwork] | None) -> None:
        """With no `backbone` the features come from a file, and all of them describe the whole image."""
        self.settings, self.scale, self.width = settings, scale, backbone().width if backbone else None
        self._compiled_head = jax.jit(self._from_head)

    def predict(self, variables: Tree, inputs: jax.Array) -> PriorOutput:
        features = inputs.astype(jnp.float32)
        with jax.default_matmul_precision("highest"):
            linear = (expansion.expand(variables, features) - variables["centre"]) @ variables["weights"]
            estimates, difficulty = jnp.split(linear + variables["offset"], [1 + len(self.scale)], 1)
            outputs = jnp.hstack([panel.head_inputs(estimates) @ variables["head"], difficulty])
        embedding = features[:, : self.width]
        return self._from_head(variables, outputs, embedding)._replace(embedding=embedding)

    def _from_head(self, variables: Tree, outputs: Array, embedding: Array) -> PriorOutput:
        classes = len(self.scale)
        of_class, of_vote, score, raw = jnp.split(outputs, [classes, 2 * classes, 2 * classes + 1], 1)
        shares, score = jax.nn.softmax(of_vote), jnp.clip(score[:, 0], *variables["score_range"])
        difficulty = jnp.clip(raw[:, 0], *_DIFFICULTIES) if self.settings.difficulty else None
        found = PriorOutput(jax.nn.softmax(of_class), score, shares, shares, difficulty=difficulty, votes=shares)
        if (votes := variables["votes"]) is None:  # Formats 1 and 2 have no model of the votes.
            return found
        factor = jnp.ones_like(score) if difficulty is None else difficulty**2
        error, noise = factor * votes["error"], factor * jnp.interp(score, *votes["curve"])
        of_mean = class_chances(score, error + noise / votes["panel_size"], self.scale.values)
        return found._replace(probs=jnp.where(votes["by_mean"], of_mean, found.probs), error=error, noise=noise)

    def fit(self, data: TrainingSet, start: Tree, trainer: Trainer) -> FittedPrior:
        return fit_traits([self], data, [(data, np.arange(len(data.ratings)))], trainer)[0]

    def finish(self, fit: panel.TraitFit, data: TrainingSet) -> FittedPrior:
        variables = jax.tree.map(np.float32, fit.variables)
        held_out = np.full((len(data.ratings), fit.held_out.shape[1]), np.nan, np.float32)
        held_out[data.split.known] = fit.held_out
        return FittedPrior(variables, jax.device_get(self._compiled_head(variables, held_out, self._embeddings(data))))

    def _embeddings(self, data: TrainingSet) -> np.ndarray | None:
        return None


class FeaturePrior(RidgePrior):
    """LRA-diffusion: centred on zero and told the features. The ridge only stands in as "the prior alone"."""

    def _from_head(self, variables: Tree, outputs: Array, embedding: Array) -> PriorOutput:
        found = super()._from_head(variables, outputs, embedding)
        if self.settings.embedding == "ridge":
            condition = 2 * (found.mean - 1 / len(self.scale))
        else:  # Centred and of about unit length, so that hundreds of features do not drown the label beside them.
            condition = (embedding - variables["centre"][: self.width]) / variables["length"]
        return found._replace(mean=jnp.zeros_like(found.mean), condition=condition)

    def finish(self, fit: panel.TraitFit, data: TrainingSet) -> FittedPrior:
        length = np.sqrt(self._embeddings(data)[data.split.train].astype(np.float32).var(0).sum()) + 1e-6
        return super().finish(fit._replace(variables=fit.variables | {"length": length}), data)

    def _embeddings(self, data: TrainingSet) -> np.ndarray:
        return data.inputs.features()[:, : self.width]


def fit_traits(
    priors: Sequence[RidgePrior], whole: TrainingSet, traits: Sequence[tuple[TrainingSet, np.ndarray]], trainer: Trainer
) -> list[FittedPrior]:
    """A prior for each trait, which is given as its own training set and its images' rows in the `whole`."""
    features, prior = whole.inputs.features(), priors[0].settings
    settings = panel.Settings(
        prior.components, prior.difficulty, prior.raters, trainer.config.diffusion.denoiser != "none"
    )
    title = f"{trainer.prefix}prior: fitting a ridge to {len(whole.split.known):,} images"
    with trainer.timing("prior"), working(title):
        known = [(data.ratings.take(data.split.known), rows[data.split.known]) for data, rows in traits]
        fits = panel.fit(features, whole.unit, known, settings)
        return [each.finish(fit, data) for each, fit, (data, _) in zip(priors, fits, traits, strict=True)]
