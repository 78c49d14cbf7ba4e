"""Writing the files that users open, without ever destroying one that they have edited.

The cache notes a digest of each such file. One that it does not know is renamed, and never replaced or deleted.
"""

import contextlib
import csv
import hashlib
import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from fbp_jax.core.errors import FbpError
from fbp_jax.core.storage import cache_dir, replacing

log = logging.getLogger("fbp_jax")


@contextlib.contextmanager
def publishing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has ended well."""
    with replacing(path) as scratch:
        yield scratch
        receipt = _receipt(scratch)
        if path.is_file() and _receipt(path) != receipt:
            _keep_if_edited(path)
        with contextlib.suppress(OSError):  # With no cache to write to, every file counts as edited.
            receipt.parent.mkdir(parents=True, exist_ok=True)
            receipt.touch()


def output_file(name: str | Path, columns: Sequence[str]) -> Path:
    """A path for a CSV file, checked before the work. It replaces only an earlier file of the same kind."""
    path = Path(name).expanduser()
    if path.exists() and not path.is_file():
        raise FbpError(f"--out needs a file's name, and {name} is not one.")
    if path.exists() and path.stat().st_size and not has_columns(path, columns):
        raise FbpError(f"{name} holds more than this command's results. Choose another --out, or rename it.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def has_columns(path: Path, columns: Sequence[str]) -> bool:
    """Whether a CSV file is of this kind. Another run has other classes, and an earlier release fewer columns."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        header = next(csv.reader([file.readline(100_000)]), [])
    known = all(name in (*columns, "trait") or name.startswith(("p_", "v_")) for name in header)
    return known and len(header) > 4 and header[0] == columns[0]


def publish_text(path: Path, text: str) -> None:
    with publishing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def withdraw(path: Path) -> None:
    """Remove a result that is out of date, if it is there."""
    if path.is_file():
        _keep_if_edited(path)
        path.unlink(missing_ok=True)


def _receipt(path: Path) -> Path:
    with path.open("rb") as file:
        return cache_dir() / "written" / hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _keep_if_edited(path: Path) -> None:
    if path.stat().st_size and not _receipt(path).exists():
        names = (path.with_name(f"kept-{number}-{path.name}") for number in itertools.count(1))
        kept = path.rename(next(name for name in names if not name.exists()))
        log.warning("%s may have been edited, so it is kept as %s.", path, kept.name)
