"""Telling the cache's entries from anything else in its folder, and removing one.

The folder may be any of the user's, so a file counts only if its name and its place show that it was made here.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fbp_jax.core import holds
from fbp_jax.core.holds import beside
from fbp_jax.core.storage import LOCK, PARTIAL, SIZES, cache_dir, recorded_sizes

KINDS = {
    "weights": "downloaded networks",
    "images": "decoded photos, for recipes that train on them",
    "features": "frozen backbones' features",
    "compiled": "compiled programs",
    "checks": "photos' hashes and quality",
    "copies": "pairs of near copies",
    "framing": "where a set's faces sit",
    "workbooks": "parsed ratings",
    "frames": "data frames, as tables",
    "demo": "the demo's drawn faces",
}
KEEP = ".keep"  # beside an entry that the size limit spares

_DIGEST = "[0-9a-f]{20}"
_HUB_NAME = r"[\w.-]+?--[\w.-]+?"
_SINGLE_FILES = {"features": ("*/*", rf"{_DIGEST}/{_DIGEST}\.npz"), "compiled": ("*", r".+-[0-9a-f]{64}-cache")}
_BESIDE = "|".join(map(re.escape, (PARTIAL, LOCK, KEEP, holds.USE)))


@dataclass(frozen=True)
class Entry:
    kind: str
    path: Path  # a folder from `storage.cached`, or a single file
    size: int  # bytes
    used: float  # when it last was

    @property
    def is_kept(self) -> bool:
        return beside(self.path, KEEP).exists()

    def remove(self) -> bool:
        """Whether it went. It stays if a job holds it, or if it is another user's."""
        try:
            if self.kind in _SINGLE_FILES:
                self.path.unlink(missing_ok=True)
            else:
                with holds.alone_with(self.path):
                    _remove_folder(self.path)
        except OSError:
            return False
        return True


def find_entries() -> Iterator[Entry]:
    for kind in KINDS:
        for path in _paths(kind):
            with contextlib.suppress(OSError):  # It may be another user's, or just have been removed.
                if kind in _SINGLE_FILES:
                    yield Entry(kind, path, (status := path.lstat()).st_size, status.st_mtime)
                elif marks := [*filter(Path.exists, (path / SIZES, beside(path, LOCK), beside(path, holds.USE)))]:
                    # The record saves asking a slow disk about each file.
                    sizes = recorded_sizes(path).values() or [file.lstat().st_size for file in _own_files(path)]
                    yield Entry(kind, path, sum(sizes), max(mark.stat().st_mtime for mark in marks))


def _paths(kind: str) -> set[Path]:
    folder = cache_dir() / kind
    where, name = _SINGLE_FILES.get(kind, ("*", _HUB_NAME if kind == "weights" else _DIGEST))
    matches = (re.fullmatch(f"({name})({_BESIDE})?", str(path.relative_to(folder))) for path in folder.glob(where))
    return {folder / match[1] for match in matches if match and not (folder / match[1]).is_symlink()}


def _own_files(entry: Path) -> list[Path]:
    """Those that the entry's record lists, and those of a build that never finished. No link is followed."""
    recorded, was_built = recorded_sizes(entry), beside(entry, LOCK).exists()
    # Early releases kept no record. A digest shows whose the folder is; a network's name does not.
    everything = not recorded and was_built and re.fullmatch(_DIGEST, entry.name)
    files = [file for file in _below(entry) if everything or str(file.relative_to(entry)) in recorded]
    return files + (_below(beside(entry, PARTIAL)) if was_built else [])


def _below(folder: Path) -> list[Path]:
    walk = () if folder.is_symlink() else os.walk(folder)
    return [Path(parent, name) for parent, _, names in walk for name in names]


def _remove_folder(entry: Path) -> None:
    """What a user has put into it stays. The record goes last, so that a removal that was cut short can go on."""
    for file in [*_own_files(entry), *([entry / SIZES] if recorded_sizes(entry) else [])]:
        file.unlink(missing_ok=True)
    for folder in (entry, beside(entry, PARTIAL)):
        for inner, _, _ in os.walk(folder, topdown=False):
            with contextlib.suppress(OSError):  # if it is not empty
                os.rmdir(inner)
    for mark in (beside(entry, KEEP), beside(entry, LOCK)):
        if mark.is_file() and not mark.stat().st_size:
            mark.unlink()
