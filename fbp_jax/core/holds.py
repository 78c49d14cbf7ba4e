"""Which entries of the cache are in use. A job holds a shared lock on `ENTRY.use`, which the system frees if it dies.

That file's modification time is the entry's last use.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

USE = ".use"

held: dict[Path, int | None] = {}  # what this process uses, each with its lock's file descriptor if it needs a lock


def beside(entry: Path, suffix: str) -> Path:
    return entry.with_name(entry.name + suffix)


def hold(entry: Path) -> None:
    """Keep every job from removing this folder, which need not exist yet, until `release` or the process's end."""
    with contextlib.suppress(OSError):  # A cache that cannot be written to, or has no locks, can still be read.
        entry.parent.mkdir(parents=True, exist_ok=True)
        if entry not in held:
            held[entry] = _lock(beside(entry, USE), os.O_RDONLY, fcntl.LOCK_SH)
        os.utime(beside(entry, USE))


def note_use(file: Path) -> None:
    """For an entry that is one file, read at once and made again if it is missing. Removing it harms no job."""
    held[file] = None
    with contextlib.suppress(OSError):
        os.utime(file)


def release(entry: Path) -> None:
    if (descriptor := held.pop(entry)) is not None:
        with contextlib.suppress(OSError):
            os.utime(descriptor)
        os.close(descriptor)


@contextlib.contextmanager
def alone_with(entry: Path) -> Iterator[None]:
    """Keep all jobs away from this folder, or raise `BlockingIOError` if one holds it."""
    descriptor = _lock(beside(entry, USE), os.O_RDWR, fcntl.LOCK_EX | fcntl.LOCK_NB)
    try:
        yield
        beside(entry, USE).unlink()
    finally:
        os.close(descriptor)


def _lock(path: Path, access: int, operation: int) -> int:
    """`filelock` has no shared lock that outlives its file's removal, hence `flock` itself."""
    while True:
        with contextlib.ExitStack() as stack:
            descriptor = os.open(path, access | os.O_CREAT, 0o666)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, operation)
            # Whoever had the lock may have removed its file, and a lock on that one keeps nobody out.
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), path.stat()):
                    stack.pop_all()
                    return descriptor
