"""From what a user gives as data to the config keys that point to it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from fbp_jax.core.errors import FbpError
from fbp_jax.core.storage import cached, digest
from fbp_jax.settings.reading import joined

FRAME = "frame.csv"  # in the cache: a data frame as a table


class Frame(Protocol):
    """A pandas or Polars data frame."""

    @property
    def columns(self) -> Any: ...


Data = str | Path | Sequence[str | Path] | Frame


def is_frame(data: object) -> bool:
    return hasattr(data, "columns")


def data_keys(data: Data) -> dict[str, str]:
    paths: Any = [_as_table(data)] if is_frame(data) else data if isinstance(data, list | tuple) else [data]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise FbpError("data must be a path, a list of paths, or a pandas or Polars frame.")
    others = joined(os.path.abspath(os.path.expanduser(path)) for path in paths[1:])
    return {"data.path": os.fspath(paths[0])} | ({"data.read.more_tables": others} if others else {})


def _as_table(frame: Any) -> Path:
    """The frame as a CSV file in the cache, named for its content."""
    if hasattr(frame, "to_csv"):  # pandas, whose index may hold the images or the raters
        row_numbers = frame.index.names == [None] and frame.index.dtype.kind == "i"
        text = frame.to_csv(index=not row_numbers)
    else:
        try:
            text = frame.write_csv()
        except Exception as error:
            raise FbpError(f"The frame cannot be written as a table: {error}") from error
    folder = cached("frames", digest(text), lambda new: (new / FRAME).write_bytes(text.encode()))
    return folder / FRAME
