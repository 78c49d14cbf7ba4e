"""Learn how a panel would rate a face from few, noisy, disagreeing votes."""

import importlib
from typing import TYPE_CHECKING, Any

from fbp_jax.core.errors import FbpError
from fbp_jax.core.predictions import Prediction
from fbp_jax.runs.run import Run, load

if TYPE_CHECKING:
    from fbp_jax.runs.distillation import distil
    from fbp_jax.runs.training import train

__all__ = ["FbpError", "Prediction", "Run", "distil", "load", "train"]

_TRAINING = {"train": "fbp_jax.runs.training", "distil": "fbp_jax.runs.distillation"}


def __getattr__(name: str) -> Any:
    """Training imports JAX, which reading a run does not need."""
    if name not in _TRAINING:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_TRAINING[name]), name)
