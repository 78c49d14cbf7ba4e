"""Training from Python. JAX is imported only when it starts."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from ml_collections import ConfigDict

from fbp_jax.data.ratings.options import joined
from fbp_jax.errors import FbpError
from fbp_jax.run import Run
from fbp_jax.settings.resolve import resolve
from fbp_jax.storage import cached, digest


class Frame(Protocol):
    """A pandas or Polars data frame."""

    @property
    def columns(self) -> Any: ...


def train(
    config: ConfigDict | str | Path | None = None,
    *,
    data: str | Path | Sequence[str | Path] | Frame | None = None,
    workdir: str | Path | None = None,
    method: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Run:
    """Train and evaluate a model, as `fbp train` does. Called again, it resumes.

    Args:
        config: A preset's name, a config file or a config. The default is the recipe for one's own data if
            there is `data`, and otherwise the demo.
        data: A table of ratings, a list of tables, a folder of tables or of class folders, or a known dataset's
            folder. Or a pandas or Polars frame, whose images are under `data.read.images` or the working directory.
        workdir: The run's folder. The default is under `runs/`, named after the config or data and the method.
        method: One of `fbp_jax.settings.methods.METHODS`.
        overrides: Values by dotted key, such as `{"prior.epochs": 3, "data.read.images": "photos"}`.

    Raises:
        FbpError: If the input needs putting right. The message says how.
    """
    is_frame = hasattr(data, "columns")
    if is_frame:
        data = _as_table(data)
    path, more = data_paths(data) if isinstance(data, list | tuple) else (data, {})
    if not isinstance(path, str | os.PathLike | None):
        raise FbpError(f"data must be a path, a list of paths, or a pandas or Polars frame, not {type(path).__name__}.")
    overrides = {f"data.read.{name}": value for name, value in more.items()} | dict(overrides or {})
    resolved = resolve(config, data=path, method=method, overrides=overrides)
    if is_frame and not resolved.data.read.images:
        resolved.data.read.images = os.getcwd()
    if workdir is None:
        name = Path(resolved.data.path).stem if resolved.name == "own" else resolved.name
        workdir = Path("runs", f"{name}-{method}" if method else name)

    from fbp_jax.training.pipeline import run_training

    return run_training(resolved, Path(workdir).expanduser().absolute())


def data_paths(paths: Sequence[str | Path]) -> tuple[str | Path, dict[str, str]]:
    """Several tables as a config holds them: the first path, and the reading option that has the others."""
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise FbpError("data must list the paths of one or more tables.")
    others = joined(os.path.abspath(os.path.expanduser(path)) for path in paths[1:])
    return paths[0], {"more_tables": others} if others else {}


def _as_table(frame: Any) -> Path:
    """The frame as a CSV file in the cache, named for its content, so that a run can read it again."""
    if hasattr(frame, "to_csv"):  # pandas, whose index may hold the images or the raters
        row_numbers = frame.index.names == [None] and frame.index.dtype.kind == "i"
        text = frame.to_csv(index=not row_numbers)
    else:
        try:
            text = frame.write_csv()
        except Exception as error:
            raise FbpError(f"The frame cannot be written as a table: {error}") from error
    folder = cached("frames", digest(text), lambda new: (new / "frame.csv").write_bytes(text.encode()))
    return folder / "frame.csv"
