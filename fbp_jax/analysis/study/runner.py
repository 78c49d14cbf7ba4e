"""Training a study's cells in turn. JAX is imported only if there is training to do."""

import gc
import logging
import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fbp_jax.analysis.study.grid import FAILURE, Cell, distinct_cells, lay_out, parse_shard, share_of
from fbp_jax.analysis.study.output import write_results
from fbp_jax.analysis.study.spec import read_study, slug
from fbp_jax.core.errors import FbpError, listing
from fbp_jax.core.storage import locked, replacing

log = logging.getLogger("fbp_jax")


def run_study(
    file: Path,
    workdir: Path,
    overrides: Mapping[str, Any],
    *,
    shard: str | None = None,
    tables_only: bool = False,
) -> int:
    """Train what is left of a study, or of its `shard` ("I/N"), and write its tables.

    `overrides` apply last to every cell. Returns 1 if a cell failed, or with `tables_only` if one is missing.
    """
    study, workdir = read_study(file.expanduser()), workdir.expanduser().absolute()
    index, count = (0, 1) if shard is None else parse_shard(shard)
    if workdir.exists() and not workdir.is_dir():
        raise FbpError(f"{workdir} is a file. --workdir needs a folder.")
    blocks = lay_out(study, workdir, overrides)
    cells, failed = distinct_cells(blocks), []
    if tables_only and not (workdir / "cells").is_dir():
        raise FbpError(f"{workdir} holds no study's cells. Check --workdir, or leave out --tables-only.")
    if not tables_only:
        if count > 1:  # Left alone, the first shard on a GPU takes three quarters of its memory.
            os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        from fbp_jax.engine import devices

        _check(cells)
        own = share_of(cells, index, count)
        for number, cell in enumerate(own, 1):
            log.info("Cell %d of %d: %s", number, len(own), cell.title)
            if reason := _attempt(cell, workdir / "shared"):
                failed.append(f"{cell.title}: {reason.splitlines()[0]}")
        if not devices.is_main():
            return int(bool(failed))

    folder = workdir / "results" / slug(file.stem)
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / ".lock"):  # Cells are read under it, so the last shard to write sees them all.
        missing = write_results(study, blocks, overrides, folder)
    log.info("%d of %d cells have results. See %s", len(cells) - missing, len(cells), folder / "tables.md")
    if failed:
        log.error("These cells failed. The same command tries them again.\n%s", listing(failed))
    return int(bool(missing if tables_only else failed))


def _check(cells: list[Cell]) -> None:
    """What would stop a cell whatever its data stops the study, before any training."""
    from fbp_jax.engine import devices
    from fbp_jax.model import check_parts

    devices.start()
    for cell in cells:
        try:
            check_parts(cell.config)
            devices.check_batch_size(cell.config.batch_size)
        except FbpError as error:
            raise FbpError(f"{cell.title}: {error}") from None


def _attempt(cell: Cell, shared: Path) -> str:
    """Train or resume a cell; for a finished one, see that its data is unchanged. Returns why it failed."""
    import jax

    from fbp_jax.engine import devices
    from fbp_jax.runs import training as pipeline

    with ExitStack() as stack:
        cell.folder.mkdir(parents=True, exist_ok=True)
        # Another study in this folder may be training the same cell: wait for it.
        devices.on_main(lambda: stack.enter_context(locked(cell.folder / ".cell.lock")))
        finished, failure, reason = cell.finished, cell.folder / FAILURE, ""
        if finished and not failure.exists() and (absence := _unreadable(cell)):
            log.warning("Kept as it finished, though its data could not be checked: %s", absence)
            return ""
        if not finished:  # A finished cell that failed its check stays out until it passes one.
            failure.unlink(missing_ok=True)
        try:
            pipeline.run_training(cell.config, cell.folder, shared=shared)
            failure.unlink(missing_ok=True)
        except Exception as error:  # Ctrl-C and SIGTERM are not of this kind, and end the study.
            expected = isinstance(error, FbpError | OSError)
            reason = str(error) if isinstance(error, FbpError) else f"{type(error).__name__}: {error}"
            log.error("The cell failed: %s", reason, exc_info=not expected)
            with replacing(failure) as scratch:
                scratch.write_text(reason, encoding="utf-8", errors="backslashreplace")
    if not finished:
        jax.clear_caches()
        gc.collect()
    return reason


def _unreadable(cell: Cell) -> str:
    from fbp_jax.data.traits import read_traits

    try:
        read_traits(cell.config)
    except FbpError as error:
        return str(error)
    return ""
