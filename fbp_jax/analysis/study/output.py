"""Writing a study's folder of tables and figures."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fbp_jax.analysis.study import formats, tables
from fbp_jax.analysis.study.charts import figures
from fbp_jax.analysis.study.grid import Block
from fbp_jax.analysis.study.latex import latex
from fbp_jax.analysis.study.results import collect
from fbp_jax.analysis.study.spec import FIGURES, Study, slug
from fbp_jax.core.errors import listing
from fbp_jax.core.publishing import publish_text, withdraw

log = logging.getLogger("fbp_jax")

_SHEETS = ("results", "tests", "groups", "runs", "published", "missing")


def write_results(study: Study, blocks: list[Block], overrides: Mapping[str, Any], folder: Path) -> int:
    """Replace the folder's tables with what the finished cells give. Returns how many have no result."""
    summaries, missing = collect(blocks, audit="audit" in study.columns)
    shown = [table for block, lines in summaries for table in tables.block_tables(study, block, lines)]
    shown = [t for t in (*shown, tables.published_table(study), tables.missing_table(missing)) if t.records]
    every = [*shown, tables.runs_table(summaries)]
    for name in _SHEETS:
        if same := [table for table in every if table.file == name and table.records]:
            formats.write_sheet(folder / f"{name}.csv", same)
        else:
            withdraw(folder / f"{name}.csv")

    captions = []
    for number, figure in enumerate(figures(study, summaries), 1):
        stem = f"{figure.kind}-{number}-{slug(figure.caption.rpartition(': ')[0])}"
        files = [f"{stem}-{letter}.svg" for letter in "ab"[: len(figure.panels)]]
        for file, panel in zip(files, figure.panels, strict=True):
            publish_text(folder / file, panel)
        captions.append((figure.caption, files))
    for old in [path for kind in FIGURES for path in folder.glob(f"{kind}-*.svg")]:
        if not any(old.name in files for _, files in captions):
            withdraw(old)

    changed = ", ".join(f"{key}={value}" for key, value in overrides.items() if key != "data.path")
    notes = [study.note, changed and f"Set on the command line, for every run: {changed}."]
    publish_text(folder / "tables.md", formats.markdown(study.title, notes, shown, captions))
    publish_text(folder / "tables.tex", latex([table for table in shown if table.file != "missing"]))
    if waiting := [f"{cell.title}: {why}" for cell, why in missing if not why.startswith("Failed")]:
        log.info("Left out of the tables:\n%s", listing(waiting, 5))
    return len(missing)
