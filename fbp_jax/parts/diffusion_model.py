"""A method's parts, and their path from an image to its samples."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from fbp_jax.engine import devices
from fbp_jax.engine.augment import to_unit_range
from fbp_jax.engine.feed import Batch, Input, Inputs, map_rows
from fbp_jax.engine.optimizers import Tree
from fbp_jax.maths.diffusion import Schedule, ancestral, ddim
from fbp_jax.parts.interfaces import Loss, Prior, PriorOutput, Readout, Samples, Target


@dataclass(frozen=True)
class DiffusionModel:
    """It holds no weights: those are a tree with the branches `WEIGHTS`, passed to each call."""

    WEIGHTS = ("prior", "denoiser", "target")

    prior: Prior
    target: Target
    denoiser: Any  # a Flax module, or None if the prior answers alone
    encoder_inputs: tuple[Input, ...]  # what the denoiser's own encoder reads: nothing, if it has none
    loss: Loss
    readout: Readout
    schedule: Schedule
    settings: ConfigDict  # config.diffusion
    correction: ConfigDict
    seed: int

    def predict_prior(self, variables: Tree, inputs: Inputs, rows: np.ndarray, *, embed: bool = False) -> PriorOutput:
        placed = devices.place(variables)

        def predict(batch: Batch) -> PriorOutput:
            found = self.predict_prior_batch(placed, batch[self.prior.input])
            return found if embed else found._replace(embedding=None)

        return map_rows("Prior", predict, rows, inputs.columns(self.prior.input))

    def predict(
        self, weights: Tree, inputs: Inputs, rows: np.ndarray, held_out: PriorOutput | None = None
    ) -> tuple[PriorOutput, Samples]:
        """For rows that the prior was fitted to, its `held_out` outputs can take the place of new ones."""
        of_rows = jax.tree.map(lambda column: column[rows], held_out)
        if of_rows and self.denoiser is None:
            return of_rows, Samples(None)
        placed = devices.place({name: weights[name] for name in self.WEIGHTS})

        def predict(batch: Batch) -> tuple[PriorOutput | None, Samples]:
            prior, samples = self.predict_batch(placed, batch, batch["held_out"])
            return None if held_out else prior, samples

        names = self.encoder_inputs if held_out else (*self.encoder_inputs, self.prior.input)
        prior, samples = map_rows("Sampling", predict, rows, inputs.columns(*names) | {"held_out": held_out})
        return prior or of_rows, samples

    def predict_batch(
        self, weights: Tree, batch: Batch, prior: PriorOutput | None = None
    ) -> tuple[PriorOutput, Samples]:
        """For weights, and uint8 images or their features, that are on the devices."""
        prior = prior or self.predict_prior_batch(weights["prior"], batch[self.prior.input])
        if self.denoiser is None:
            return prior, Samples(None)
        encoded = [batch[name] for name in self.encoder_inputs]
        return prior, self._sample(weights["denoiser"], weights["target"], prior._replace(embedding=None), *encoded)

    @functools.cached_property
    def predict_prior_batch(self) -> Callable[[Tree, jax.Array], PriorOutput]:
        return devices.replicating(lambda variables, inputs: self.prior.predict(variables, _as_floats(inputs)))

    @functools.cached_property
    def _sample(self) -> Callable[..., Samples]:
        def sample(variables: Tree, constants: Tree, prior: PriorOutput, inputs: jax.Array | None = None) -> Samples:
            encoding: Any = None
            if inputs is not None:
                encoding = self.denoiser.apply(variables, _as_floats(inputs), False, method="encode")
                encoding = encoding[:, None]
            # One key for all images, so that no result depends on the rest of the batch.
            start_key, chain_key = jax.random.split(jax.random.key(self.seed))
            mean, condition, noise = self.target.start(constants, prior, start_key)
            start = mean + noise
            condition = jnp.broadcast_to(condition, (*start.shape[:2], condition.shape[-1]))

            def denoise(noisy: jax.Array, t: jax.Array) -> Any:
                return self.denoiser.apply(variables, encoding, noisy, condition, t, False)

            if self.settings.sampler == "ddim":
                samples = ddim(self.schedule, denoise, mean, start, self.settings.sampling_steps)
            else:
                samples = ancestral(self.schedule, denoise, mean, start, chain_key, self.settings.sampling_stride)
            return self.target.summarise(constants, prior, samples)

        return devices.replicating(sample)


def _as_floats(inputs: jax.Array) -> jax.Array:
    return to_unit_range(inputs) if inputs.dtype == jnp.uint8 else inputs
