"""From a path that the user gives to a `Dataset`. Images are looked for, but never opened."""

import os
from dataclasses import dataclass
from pathlib import Path

from fbp_jax.data.dataset import Dataset
from fbp_jax.data.readers.options import ReadOptions
from fbp_jax.data.readers.scut import read_scut5500
from fbp_jax.errors import FbpError

__all__ = ["KNOWN", "ReadOptions", "locate", "read_dataset"]


@dataclass(frozen=True)
class Known:
    title: str
    folder: str
    where: str
    licence: str


KNOWN = {
    "scut5500": Known(
        "SCUT-FBP5500",
        "SCUT-FBP5500_v2",
        "https://github.com/HCIILAB/SCUT-FBP5500-Database-Release",
        "SCUT-FBP5500 is for non-commercial research only.",
    ),
}


def locate(name: str) -> Path:
    folder = Path(os.environ.get("FBP_DATA_DIR") or "data") / KNOWN[name].folder
    if not folder.is_dir():
        raise FbpError(f"{folder} is missing. Get it from {KNOWN[name].where}.")
    return folder.absolute()


def read_dataset(path: Path, options: ReadOptions = ReadOptions()) -> Dataset:  # noqa: B008
    return read_scut5500(path.absolute(), options)
