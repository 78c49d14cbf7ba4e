"""Training from Python. JAX is imported only when it starts."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fbp_jax.runs.run import Run
from fbp_jax.runs.summary import cautions
from fbp_jax.settings.resolve import idle_choices, resolve

log = logging.getLogger("fbp_jax")


def train(
    config: ConfigDict | str | Path | None = None,
    *,
    data: str | Path | None = None,
    workdir: str | Path | None = None,
    method: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Run:
    """Train and evaluate a model, as `fbp train` does. Called again, it resumes.

    Args:
        config: A preset's name, a config file or a config. The default is the recipe for one's own data if
            there is `data`, and otherwise the demo.
        data: A table of ratings, a folder of class folders, or a known dataset's folder.
        workdir: The run's folder. The default is under `runs/`, named after the config or data and the method.
        method: One of `fbp_jax.settings.methods.METHODS`.
        overrides: Values by dotted key, such as `{"prior.epochs": 3, "data.read.images": "photos"}`.

    Raises:
        FbpError: If the input needs putting right. The message says how.
    """
    resolved = resolve(config, data=data, method=method, overrides=overrides)
    if workdir is None:
        name = Path(resolved.data.path).stem if resolved.name == "own" else resolved.name
        workdir = Path("runs", f"{name}-{method}" if method else name)

    from fbp_jax.runs.training import run_training

    for sentence in idle_choices(resolved):
        log.warning("%s", sentence)
    run = run_training(resolved, Path(workdir).expanduser().absolute())
    for sentence in cautions(run.metrics):
        log.warning("%s", sentence)
    return run
