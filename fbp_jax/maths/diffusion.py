"""Label diffusion around a prior mean: the forward process, its inverse, and the two samplers.

Labels and means are [..., K]. Timesteps count from 0, and are scalars or broadcast against the labels.
All of this is float32: at the last step an error in the noise is multiplied by 157. `docs/methods.md` writes out
the numbered equations.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

NoiseModel = Callable[[jax.Array, jax.Array], jax.Array]  # (noisy label, t) -> predicted noise


@dataclass(frozen=True)
class Schedule:
    """Linear betas. The tables are float64, and are cast where they are used."""

    num_steps: int = 1000
    beta_start: float = 1e-4
    beta_end: float = 0.02

    @property
    def betas(self) -> np.ndarray:
        """Eq. 1: the variance that each step of the forward chain adds."""
        return np.linspace(self.beta_start, self.beta_end, self.num_steps)

    @property
    def alpha_bars(self) -> np.ndarray:
        """Eq. 2."""
        return np.cumprod(1 - self.betas)

    def levels(self, t: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The weights of the signal and of the noise at step `t`."""
        signal, noise = jnp.asarray(np.sqrt([self.alpha_bars, 1 - self.alpha_bars]), jnp.float32)
        return signal[t], noise[t]

    def add_noise(self, clean: jax.Array, mean: jax.Array, noise: jax.Array, t: jax.Array) -> jax.Array:
        """Eq. 3: the forward process, to step `t` at once."""
        a, s = self.levels(t)
        return mean + a * (clean - mean) + s * noise

    def remove_noise(self, noisy: jax.Array, mean: jax.Array, noise: jax.Array, t: jax.Array) -> jax.Array:
        """Eq. 6: the clean label that this noise implies."""
        a, s = self.levels(t)
        return mean + (noisy - mean - s * noise) / a

    def grid(self, steps: int) -> np.ndarray:
        """Evenly spaced timesteps from the last down to 0."""
        return np.linspace(self.num_steps - 1, 0, steps).round().astype(np.int32)

    def posterior(self, times: np.ndarray) -> np.ndarray:
        """Eq. 4 for a step back from each of these falling `times` to the next, or from the last to the clean label.

        A row has the weights of the clean label, the noisy one and the mean, and then the variance.
        """
        bars = self.alpha_bars[times]
        before = np.append(bars[1:], 1.0)
        betas = 1 - bars / before
        clean = betas * np.sqrt(before) / (1 - bars)
        noisy = (1 - before) * np.sqrt(1 - betas) / (1 - bars)
        return np.stack([clean, noisy, 1 - clean - noisy, betas * (1 - before) / (1 - bars)], axis=1)

    def ddim_shrinkage(self, steps: int) -> float:
        """The factor by which DDIM on this grid narrows a unit Gaussian, given the ideal denoiser."""
        angles = np.append(np.arccos(np.sqrt(self.alpha_bars[self.grid(steps)])), 0)
        return float(np.prod(np.cos(np.diff(angles))))


def antithetic_timesteps(key: jax.Array, batch: int, num_steps: int) -> jax.Array:
    """[batch] uniform draws, followed by their mirror images."""
    drawn = jax.random.randint(key, (batch // 2 + 1,), 0, num_steps)
    return jnp.concatenate([drawn, num_steps - 1 - drawn])[:batch]


def ddim(schedule: Schedule, model: NoiseModel, mean: jax.Array, start: jax.Array, steps: int) -> jax.Array:
    """Eq. 7: the clean label reached from `start` in `steps` calls of the model, with no noise added on the way."""

    def step(state: tuple, times: tuple) -> tuple[tuple, None]:
        (noisy, _), (t, following) = state, times
        noise = model(noisy, t)
        clean = schedule.remove_noise(noisy, mean, noise, t)
        return (schedule.add_noise(clean, mean, noise, following), clean), None

    grid = schedule.grid(steps)
    return jax.lax.scan(step, (start, start), (grid, np.roll(grid, -1)))[0][1]


def ancestral(
    schedule: Schedule, model: NoiseModel, mean: jax.Array, start: jax.Array, key: jax.Array, stride: int = 1
) -> jax.Array:
    """CARD's sampler, through one timestep in `stride`. `start` is [B, S, K]; all B images get the same noise."""

    def step(noisy: jax.Array, row: tuple) -> tuple[jax.Array, None]:
        t, (of_clean, of_noisy, of_mean, variance) = row
        clean = schedule.remove_noise(noisy, mean, model(noisy, t), t)
        fresh = jax.random.normal(jax.random.fold_in(key, t), start.shape[1:])
        return of_clean * clean + of_noisy * noisy + of_mean * mean + jnp.sqrt(variance) * fresh, None

    # The last step's weights are (1, 0, 0) and its variance is 0, so it returns the clean label.
    times = schedule.grid(math.ceil(schedule.num_steps / stride))
    return jax.lax.scan(step, start, (times, tuple(schedule.posterior(times).astype(np.float32).T)))[0]


def label_log_probs(label: jax.Array, temperature: float = 1.0) -> jax.Array:
    """Eq. 8: log class probabilities of a label vector: the coordinate nearest to 1 wins."""
    return jax.nn.log_softmax(-((label - 1) ** 2) / temperature)
