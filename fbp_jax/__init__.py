"""Learn how a panel would rate a face from few, noisy, disagreeing votes."""

from fbp_jax.api import train
from fbp_jax.errors import FbpError
from fbp_jax.predictions import Prediction
from fbp_jax.run import Run, load

__all__ = ["FbpError", "Prediction", "Run", "load", "train"]
