"""The denoiser's losses. Each maps a `Trial` to metrics, of which "loss" is minimised."""

import jax
import jax.numpy as jnp

from fbp_jax.engine.optimizers import Metrics
from fbp_jax.parts.interfaces import Loss, Trial
from fbp_jax.parts.paper import harmonic_loss


def noise_loss(trial: Trial) -> Metrics:
    return {"loss": trial.mean_square(trial.noise - trial.run()[1])}


def velocity_loss(trial: Trial) -> Metrics:
    """The error in the velocity, which unlike the error in the noise still matters at the noisiest steps."""
    return {"loss": trial.mean_square((trial.noise - trial.run()[1]) / trial.schedule.levels(trial.t)[0])}


def mmd(x: jax.Array, y: jax.Array) -> jax.Array:
    """DiffMIC's maximum mean discrepancy between two batches [B, K], over all pairs."""

    def kernel(u: jax.Array, v: jax.Array) -> jax.Array:
        return jnp.exp(-((u[:, None] - v) ** 2).sum(-1) / u.shape[-1] ** 2).mean()

    return kernel(x, x) + kernel(y, y) - 2 * kernel(x, y)


def mmd_loss(trial: Trial) -> Metrics:
    noise = noise_loss(trial)["loss"]
    discrepancy = jnp.stack([mmd(trial.noise, trial.run(stream)[1]) for stream in trial.streams]).mean()
    return {"loss": noise + discrepancy, "noise_loss": noise, "mmd": discrepancy}


LOSSES: dict[str, Loss] = {
    "noise": noise_loss,
    "harmonic": harmonic_loss,
    "mmd": mmd_loss,
    "velocity": velocity_loss,
}
