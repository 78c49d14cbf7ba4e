"""Writing files so that a crash, or a second job, never sees half of one."""

import errno
import hashlib
import json
import logging
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from fbp_jax.core.errors import FbpError
from fbp_jax.core.holds import beside, hold

log = logging.getLogger("fbp_jax")

SIZES = ".sizes.json"  # in each cache entry: its files, and their sizes when it was built
LOCK, PARTIAL = ".lock", ".partial"  # beside it: the lock of the job that builds it, and the folder that it is built in


def cache_dir() -> Path:
    """Where prepared data, features, weights and compiled programs are kept."""
    return Path(os.environ.get("FBP_CACHE_DIR") or "~/.cache/fbp-jax").expanduser().absolute()


def digest(*parts: Any) -> str:
    """A short name for JSON-like values, the same in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


@contextmanager
def locked(path: Path, refusal: str = "") -> Iterator[None]:
    """Hold a lock that the system frees when this process ends, however it ends.

    If another process has it, wait; or, given a `refusal`, raise that.
    """
    # filelock's fallback is a marker file, which would outlive a killed job and shut out the next.
    lock = FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if refusal:
            raise FbpError(refusal) from None
        log.warning("Waiting for another process, which holds %s", path)
        lock.acquire()
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        raise FbpError(
            f"The disk that holds {path.parent} has no file locks (flock), which keep two jobs from writing "
            "the same files. Put the run and $FBP_CACHE_DIR on a disk that has them."
        ) from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def writing_to_cache() -> Iterator[None]:
    """Turn a full disk, a quota or a limit on a file's size into advice."""
    try:
        yield
    except OSError as error:
        raise FbpError(
            f"Could not write to the cache in {cache_dir()}: {error}\n"
            "Make room there, or set FBP_CACHE_DIR to another folder, then run the same command."
        ) from error


def recorded_sizes(folder: Path) -> dict[str, int]:
    """Empty if the entry's record is missing or damaged."""
    try:
        return {name: int(size) for name, size in json.loads((folder / SIZES).read_bytes()).items()}
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError, AttributeError):
        return {}


def _has_its_sizes(folder: Path) -> bool:
    try:
        sizes = recorded_sizes(folder)
        return bool(sizes) and all((folder / name).stat().st_size == size for name, size in sizes.items())
    except FileNotFoundError:
        return False


def cached(
    kind: str, key: str, build: Callable[[Path], object], is_whole: Callable[[Path], bool] = _has_its_sizes
) -> Path:
    """The cache folder `kind/key`. If any of it is missing or cut short, one job runs `build` while others wait.

    It stays while this job runs. The size limit counts it if `kind` is one of `cache_entries.KINDS`.
    """
    folder = cache_dir() / kind / key
    hold(folder)
    if is_whole(folder):
        return folder
    with writing_to_cache():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with locked(beside(folder, LOCK)):
            if not is_whole(folder):
                _fill(folder, build)
    return folder


def _fill(folder: Path, build: Callable[[Path], object]) -> None:
    partial = beside(folder, PARTIAL)
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        build(partial)
        files = filter(Path.is_file, partial.rglob("*"))
        write_json(partial / SIZES, {str(file.relative_to(partial)): file.stat().st_size for file in files})
        if folder.exists():  # It is damaged, or is a user's folder of the same name, whose other files must stay.
            shutil.copytree(partial, folder, copy_function=os.replace, dirs_exist_ok=True)
        else:
            partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has ended well."""
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(value, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with replacing(path) as scratch:
        np.savez_compressed(scratch, allow_pickle=False, **arrays)
