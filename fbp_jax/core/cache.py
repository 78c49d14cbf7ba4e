"""The cache's size: keeping it within its limit, showing it, and emptying it."""

import contextlib
import logging
import math
import os
from collections.abc import Collection, Iterable, Iterator

from fbp_jax.core import holds
from fbp_jax.core.cache_entries import KEEP, KINDS, Entry, find_entries
from fbp_jax.core.errors import FbpError
from fbp_jax.core.storage import cache_dir, writing_to_cache

log = logging.getLogger("fbp_jax")

_DEFAULT_GB = 10
_jobs: list[set] = []  # for each job that is running in this process, what was held before the first of them


def limit() -> float:
    """In bytes."""
    given = os.environ.get("FBP_CACHE_GB") or _DEFAULT_GB
    with contextlib.suppress(ValueError):
        if float(given) >= 0:
            return float(given) * 1e9
    raise FbpError(f"FBP_CACHE_GB must be a number of gigabytes, such as 20 or 0.5, or inf. It is {given!r}.")


@contextlib.contextmanager
def job() -> Iterator[None]:
    """When the outermost such block ends, trim the cache and let go of the entries that it used."""
    most = limit()
    _jobs.append(_jobs[0] if _jobs else {*holds.held})
    try:
        yield
    finally:
        before = _jobs.pop()
        if not _jobs and (own := holds.held.keys() - before):
            _trim(most)
            for entry in own:
                holds.release(entry)


def _trim(most: float) -> None:
    """The least recently used go first, and weights last, since only a network can bring them back."""
    entries = sorted(find_entries(), key=lambda entry: (entry.kind == "weights", entry.used))
    size = at_first = sum(entry.size for entry in entries)
    for entry in entries:
        if size > most and entry.path not in holds.held and not entry.is_kept and entry.remove():
            size -= entry.size
    if size < at_first:
        log.info("Dropped %s from the cache, whose limit is %s.", _amount(at_first - size), _amount(most))
    if size > most:
        log.warning(
            "The cache holds %s that is in use or was fetched, which is over its limit of %s. Raise FBP_CACHE_GB, "
            "or a later command may drop what this one used.",
            *(_amount(size), _amount(most)),
        )


@writing_to_cache()
def keep_weights() -> None:
    """Spare from the limit all the weights that this process has asked for."""
    for entry in holds.held:
        if entry.parent == cache_dir() / "weights":
            holds.beside(entry, KEEP).touch()


def describe() -> str:
    entries = [entry for entry in find_entries() if entry.size]
    most = "off" if math.isinf(limit()) else _amount(limit())
    lines = [f"{cache_dir()} holds {_total(entries)}. Its limit, FBP_CACHE_GB, is {most}."]
    for kind, meaning in KINDS.items():
        if own := [entry for entry in entries if entry.kind == kind]:
            kept = [entry for entry in own if entry.is_kept]
            spared = f"; the limit spares the {_total(kept)} from `fbp fetch`" if kept else ""
            lines.append(f"  {kind:<10}{_total(own):>9}  {meaning} ({len(own):,}){spared}")
    return "\n".join(lines)


def clear(kinds: Collection[str] = ()) -> str:
    """Remove the entries of these kinds, or of all. Returns what was done, in words."""
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        raise FbpError(f"The cache has no kind {unknown[0]!r}. Choose from: {', '.join(KINDS)}.")
    entries = [entry for entry in find_entries() if not kinds or entry.kind in kinds]
    kept = {entry for entry in entries if entry.is_kept}
    gone = {entry for entry in entries if entry.remove()}
    lines = [f"Removed {_total(gone)}."]
    if gone & kept:
        lines.append("That includes weights from `fbp fetch`. Fetch them again for nodes without a network.")
    if left := {*entries} - gone:
        lines.append(f"Left {_total(left)} that running jobs use, or that you may not remove.")
    return "\n".join(lines)


def _total(entries: Iterable[Entry]) -> str:
    return _amount(sum(entry.size for entry in entries))


def _amount(size: float) -> str:
    unit, name = (1e9, "GB") if size >= 1e9 else (1e6, "MB") if size >= 1e6 else (1e3, "KB")
    return f"{round(size / unit, 1):g} {name}"
