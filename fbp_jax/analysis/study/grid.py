"""A study laid out as cells, each of which is one run.

A cell is known by its dataset's name and its settings. Rows, sweeps and studies that ask for the same cell
share it, and one trained with other settings is never taken for it.
"""

import contextlib
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fbp_jax.analysis.study.spec import Study, Variant, slug
from fbp_jax.core.errors import FbpError
from fbp_jax.core.storage import digest
from fbp_jax.runs.run import Run
from fbp_jax.settings.config import flatten
from fbp_jax.settings.keys import affecting
from fbp_jax.settings.reading import items
from fbp_jax.settings.resolve import resolve

MOST_CELLS = 10_000
FAILURE = "failure.txt"


@dataclass(frozen=True)
class Cell:
    config: ConfigDict
    folder: Path
    title: str

    @property
    def finished(self) -> bool:
        with contextlib.suppress(FbpError):
            return Run(self.folder).finished
        return False


@dataclass(frozen=True)
class Line:
    """A line of a table: a row at one point of a sweep, with a cell for each fold and seed."""

    row: Variant
    point: Mapping[str, Any]
    cells: list[Cell]

    @property
    def name(self) -> str:
        return ", ".join([self.row.name, *(f"{key}={value}" for key, value in self.point.items())])


@dataclass(frozen=True)
class Block:
    """The lines that are compared with each other."""

    dataset: str
    condition: str
    swept: tuple[str, ...]
    lines: list[Line]

    @property
    def name(self) -> str:
        return ", ".join(filter(None, [self.dataset, self.condition, " and ".join(self.swept)]))


def lay_out(study: Study, workdir: Path, overrides: Mapping[str, Any]) -> list[Block]:
    """Resolve and check the config of every cell. Nothing is written."""
    points = sum(math.prod(map(len, sweep.values())) for sweep in study.sweeps)
    sizes = [len(study.datasets), len(study.conditions), len(study.rows), *map(len, study.repeats.values())]
    if (count := points * math.prod(sizes)) > MOST_CELLS:
        raise FbpError(f"This study has {count:,} cells, and the most is {MOST_CELLS:,}. Divide it.")
    if "data.path" in overrides and len(study.datasets) > 1:
        raise FbpError(
            "--data would put one set under the names of all this study's datasets. Set FBP_DATA_DIR to the "
            "folder that holds them, or give each [[datasets]] its own `data`."
        )
    blocks = []
    for dataset in study.datasets:
        home = workdir / "cells" / slug(dataset.name)
        begun = {digest(identity(run.config)): run.folder for run in _runs(home)}
        for condition, sweep in itertools.product(study.conditions, study.sweeps):
            block = Block(dataset.name, condition.name, tuple(sweep), [])
            for row, point in itertools.product(study.rows, _product(sweep)):
                line = Line(row, point, [])
                title = ", ".join(filter(None, [dataset.name, condition.name, line.name]))
                settings = {
                    **study.settings,
                    **dataset.settings,
                    **condition.settings,
                    **row.settings,
                    **point,
                }
                cells = (
                    _cell(title, dataset.config, {**settings, **repeat, **overrides}, home, begun)
                    for repeat in _product(study.repeats)
                )
                line.cells.extend({cell.folder: cell for cell in cells}.values())
                block.lines.append(line)
            blocks.append(block)
    return blocks


def distinct_cells(blocks: list[Block]) -> list[Cell]:
    return list({c.folder: c for block in blocks for line in block.lines for c in line.cells}.values())


def identity(config: ConfigDict) -> dict[str, Any]:
    """The settings on which a run's result depends, as its folder stores them."""
    return json.loads(json.dumps(affecting(flatten(config), "results", "data")))


def parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not found or int(found[1]) >= int(found[2]):
        raise FbpError(f"--shard takes I/N with I from 0 to N - 1, such as 0/4 to 3/4, not {text!r}.")
    return int(found[1]), int(found[2])


def share_of(cells: list[Cell], index: int, count: int) -> list[Cell]:
    """One shard's cells, whatever has finished. Those with one prior stay together unless a shard idles."""
    by_prior: dict[str, list[Cell]] = {}
    for cell in cells:
        keys = identity(cell.config).items()
        of_prior = {k: v for k, v in keys if not k.startswith(("method", "diffusion.", "correction."))}
        by_prior.setdefault(digest(cell.folder.parent.name, of_prior), []).append(cell)
    families = list(by_prior.values())
    while len(families) < min(count, len(cells)):
        largest = max(families, key=len)
        families.append(largest[len(largest) // 2 :])
        del largest[len(largest) // 2 :]
    shards: list[list[Cell]] = [[] for _ in range(min(count, len(families)))]
    for family in sorted(families, key=len, reverse=True):
        min(shards, key=len).extend(family)
    return shards[index] if index < len(shards) else []


def why_missing(cell: Cell, wanted: set[Path]) -> str:
    """Why a cell has no result, or "" if it has one. `wanted` are the folders of all the study's cells."""
    if (cell.folder / FAILURE).is_file():
        return "Failed: " + (cell.folder / FAILURE).read_text(encoding="utf-8")
    if cell.finished:
        return ""
    if cell.folder.exists():
        return "Not finished."
    ours, changes = identity(cell.config), []
    for run in _runs(cell.folder.parent, f"{_stem(cell.config)}-", leaving_out=wanted):
        theirs = identity(run.config)
        changes.append([f"{k}={theirs.get(k)}, not {v}" for k, v in ours.items() if theirs.get(k) != v])
    changes.sort(key=len)
    return "Not run." + (f" The nearest run has {'; '.join(changes[0])}." if changes else "")


def _cell(title: str, source: str, settings: dict[str, Any], home: Path, begun: Mapping[str, Path]) -> Cell:
    try:
        config = resolve(source, overrides=settings)
    except FbpError as error:
        raise FbpError(f"{title}: {error}") from None
    if len(items(config.data.read.traits)) > 1 or config.data.read.traits == "all":
        raise FbpError(f"{title}: a study's cell has one trait. Give each trait a [[datasets]] of its own.")
    key, fold = digest(identity(config)), f", fold {config.data.fold}" if config.data.fold else ""
    folder = begun.get(key, home / f"{_stem(config)}-{key[:8]}")
    return Cell(config, folder, f"{title}{fold}, seed {config.seed}")


def _stem(config: ConfigDict) -> str:
    return slug(config.method) + (f"-fold{config.data.fold}" if config.data.fold else "") + f"-seed{config.seed}"


def _runs(home: Path, stem: str = "", leaving_out: set[Path] | None = None) -> Iterator[Run]:
    for record in sorted(home.glob(f"{stem}*/run.json")):
        if not leaving_out or record.parent not in leaving_out:
            with contextlib.suppress(FbpError):  # A damaged one fails as a cell, if it is one.
                yield Run(record.parent)


def _product(values: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values())]
