"""Learn how a panel would rate a face from few, noisy, disagreeing votes."""

from fbp_jax.api import train
from fbp_jax.core.errors import FbpError
from fbp_jax.core.predictions import Prediction
from fbp_jax.runs.run import Run, load

__all__ = ["FbpError", "Prediction", "Run", "load", "train"]
