"""A file of features: an `.npz` with a name for each image in `file` [N], and its row in `features` [N, D]."""

import os
import zipfile
import zlib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fbp_jax.core.errors import FbpError, listing
from fbp_jax.core.publishing import publishing

SUFFIX = ".npz"
EMBEDDING_WIDTH = 32  # Fewer numbers than this may be plain measurements, which two faces can well share.

# `np.savez` cannot write an array named `file`, since that is the name of its own first argument.
_NAME_KEYS = ("file", "files", "names", "paths")
_HOW = 'Write it as np.savez("features.npz", files=np.array(names, dtype=str), features=features).'


class FeatureFile(NamedTuple):
    names: list[str]
    values: np.ndarray  # [N, D] finite real numbers
    copy_of: np.ndarray  # [N] one number for the images that show the same picture


def read_features(path: str | Path) -> FeatureFile:
    names, arrays = read_names(path), _load(path, "features", "copy_of")
    copy_of = arrays.get("copy_of", np.arange(len(names)))
    if copy_of.shape != (len(names),) or copy_of.dtype.kind not in "iu":
        raise FbpError(f"`copy_of` in {path} must have a whole number for each of the {len(names):,} names, or go.")
    return FeatureFile(names, checked(arrays["features"], names, f"`features` in {path}"), copy_of)


def read_names(path: str | Path) -> list[str]:
    stored = _load(path, "file")["file"]
    if stored.shape[1:] not in ((), (1,)) or not stored.ndim or not stored.size or stored.dtype.kind not in "USiu":
        raise FbpError(
            f"The names in {path} must be a list of texts, not {stored.dtype} of shape {stored.shape}. {_HOW}"
        )
    names = [os.fsdecode(name) if isinstance(name, bytes) else str(name) for name in stored.ravel().tolist()]
    if repeated := [name for name, count in Counter(map(as_path, names)).items() if count > 1]:
        raise FbpError(f"{path} has more than one row for these names. Keep one, or add folders:\n{listing(repeated)}")
    return names


def as_path(name: str) -> str:
    """One spelling for a name's folders."""
    return os.path.normpath(name.strip().replace("\\", "/"))


def checked(values: np.ndarray, names: list[str], what: str) -> np.ndarray:
    """The `values`, if they are a row of finite numbers for each name."""
    if (
        values.dtype.kind == "V" and values.itemsize == 2
    ):  # NumPy saves bfloat16, the upper half of a float32, as bytes.
        values = (values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if values.dtype.kind not in "fiub":
        raise FbpError(f"{what} must hold real numbers, not {values.dtype}.")
    if values.ndim != 2 or len(values) != len(names) or not values.size:
        raise FbpError(f"{what} must have one row for each image, ({len(names)}, width), but is {values.shape}.")
    if len(bad := np.flatnonzero(~np.isfinite(values).all(1))):
        examples = listing(names[row] for row in bad)
        raise FbpError(f"{what} has NaN or infinity in {len(bad):,} rows. Mend them, or take them out:\n{examples}")
    return values


def write_features(path: Path, features: FeatureFile) -> None:
    arrays: dict = {"file": np.array(features.names, str), "features": features.values}
    if len(np.unique(features.copy_of)) < len(features.names):
        arrays["copy_of"] = features.copy_of
    with publishing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _load(path: str | Path, *keys: str) -> dict[str, np.ndarray]:
    """Those of these arrays that the file has. Nothing is ever unpickled."""
    try:
        with Path(path).expanduser().open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
            named = next((key for key in _NAME_KEYS if key in stored), None)
            if not named or "features" not in stored:
                has = ", ".join(stored) or "nothing"
                raise FbpError(f"{path} needs the arrays `file` (or `files`) and `features`, but has: {has}. {_HOW}")
            places = {key: key for key in stored} | {"file": named}
            return {key: np.asarray(stored[places[key]]) for key in keys if key in places}
    except OSError as error:
        raise FbpError(
            f"Cannot read the features in {path}: {error.strerror}. Give their file with --features."
        ) from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        fault = "holds Python objects, which could run code when loaded" if "pickle" in str(error) else None
        raise FbpError(f"{path} {fault or 'is damaged, or is not an .npz file'}. {_HOW}") from None
