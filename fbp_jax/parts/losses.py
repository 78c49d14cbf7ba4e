"""The denoiser's losses. Each maps a `Trial` to metrics, of which "loss" is minimised."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from fbp_jax.engine.optimizers import Metrics
from fbp_jax.maths.diffusion import Schedule, label_log_probs
from fbp_jax.maths.transition import corrected_log_probs
from fbp_jax.parts.label_targets import Draw


@dataclass(frozen=True)
class Trial:
    """One training step's labels and noise, and the denoiser to try on them."""

    schedule: Schedule
    draw: Draw
    t: jax.Array  # [B, 1]
    noise: jax.Array  # [B, size]
    streams: tuple[jax.Array, ...]  # the prior's further means
    transition: jax.Array  # [K, K]; the identity if the matrix is off in the loss
    temperature: float
    denoiser: Callable[[jax.Array, jax.Array], jax.Array]  # (noisy, condition) -> predicted noise

    def run(self, stream: jax.Array | None = None) -> tuple[jax.Array, jax.Array]:
        """The noisy labels and the noise predicted for them, around the prior or around one of its streams."""
        mean, condition = (self.draw.mean, self.draw.condition) if stream is None else (stream, stream)
        noisy = self.schedule.add_noise(self.draw.clean, mean, self.noise, self.t)
        return noisy, self.denoiser(noisy, condition)

    def mean_square(self, errors: jax.Array) -> jax.Array:
        return (self.draw.weight * (errors**2).mean(-1)).sum()


def noise_loss(trial: Trial) -> Metrics:
    return {"loss": trial.mean_square(trial.noise - trial.run()[1])}


def velocity_loss(trial: Trial) -> Metrics:
    """The error in the velocity, which unlike the error in the noise still matters at the noisiest steps."""
    return {"loss": trial.mean_square((trial.noise - trial.run()[1]) / trial.schedule.levels(trial.t)[0])}


def harmonic_mean(noise: jax.Array, classification: jax.Array) -> jax.Array:
    """The paper's Eq. 10 with its bracket put right. Gradients flow through its weights."""
    return 2 * noise * classification / (noise + classification + 1e-12)


def harmonic_loss(trial: Trial) -> Metrics:
    """Dynamic loss correction: the noise loss, and the cross-entropy of the implied label after the matrix."""
    noisy, predicted = trial.run()
    implied = trial.schedule.remove_noise(noisy, trial.draw.mean, predicted, trial.t)
    log_probs = corrected_log_probs(label_log_probs(implied, trial.temperature), trial.transition)
    # The floor on the matrix can lift a probability a rounding error above 1.
    classification = jnp.maximum(-(trial.draw.weight * (trial.draw.clean * log_probs).sum(-1)).sum(), 0)
    noise = trial.mean_square(trial.noise - predicted)
    return {"loss": harmonic_mean(noise, classification), "noise_loss": noise, "class_loss": classification}


def mmd(x: jax.Array, y: jax.Array) -> jax.Array:
    """DiffMIC's maximum mean discrepancy between two batches [B, K], over all pairs."""

    def kernel(u: jax.Array, v: jax.Array) -> jax.Array:
        return jnp.exp(-((u[:, None] - v) ** 2).sum(-1) / u.shape[-1] ** 2).mean()

    return kernel(x, x) + kernel(y, y) - 2 * kernel(x, y)


def mmd_loss(trial: Trial) -> Metrics:
    noise = noise_loss(trial)["loss"]
    discrepancy = jnp.stack([mmd(trial.noise, trial.run(stream)[1]) for stream in trial.streams]).mean()
    return {"loss": noise + discrepancy, "noise_loss": noise, "mmd": discrepancy}


LOSSES: dict[str, Callable[[Trial], Metrics]] = {
    "noise": noise_loss,
    "harmonic": harmonic_loss,
    "mmd": mmd_loss,
    "velocity": velocity_loss,
}
