"""Learn how a panel would rate a face from few, noisy, disagreeing votes."""

from typing import TYPE_CHECKING, Any

from fbp_jax.core.errors import FbpError
from fbp_jax.core.predictions import Prediction
from fbp_jax.runs.run import Run, load

if TYPE_CHECKING:
    from fbp_jax.runs.training import train

__all__ = ["FbpError", "Prediction", "Run", "load", "train"]


def __getattr__(name: str) -> Any:
    """`train` imports JAX, which reading a run does not need."""
    if name != "train":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fbp_jax.runs.training import train

    return train
