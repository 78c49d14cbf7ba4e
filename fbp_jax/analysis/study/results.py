"""What a study's finished cells say, read from their small files alone."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fbp_jax.analysis.audit import Audit
from fbp_jax.analysis.study import statistics
from fbp_jax.analysis.study.columns import STAGES
from fbp_jax.analysis.study.grid import Block, Cell, Line, distinct_cells, why_missing
from fbp_jax.analysis.study.statistics import Estimate, Sample
from fbp_jax.core.errors import FbpError, listing
from fbp_jax.runs.run import Run


@dataclass(frozen=True)
class Result:
    """A finished cell."""

    cell: Cell
    run: Run
    sample: Sample
    times: dict[str, float]  # seconds, by column
    curve: list[dict[str, Any]]  # the denoiser's training records
    doubted: np.ndarray | None  # [2, n] each unit in the audit's top fifth, and whether the label is wrong

    @property
    def metrics(self) -> dict[str, float]:
        return self.sample.metrics() | self.times | ({} if self.doubted is None else {"audit": self.doubted[1].mean()})


@dataclass(frozen=True)
class Summary:
    """A line, with those of its cells that have results."""

    line: Line
    results: list[Result]

    @property
    def samples(self) -> list[Sample]:
        return [result.sample for result in self.results]

    @functools.cached_property
    def metrics(self) -> dict[str, Estimate]:
        if not self.results:
            return {}
        times = {name: [r.times[name] for r in self.results] for name in self.results[0].times}
        found = statistics.estimate(self.samples) | {n: Estimate(float(np.mean(t))) for n, t in times.items()}
        if doubted := [result.doubted for result in self.results if result.doubted is not None]:
            found["audit"] = statistics.pooled_mean(*np.hstack(doubted))
        return found


Summaries = list[tuple[Block, list[Summary]]]


def collect(blocks: list[Block], audit: bool) -> tuple[Summaries, list[tuple[Cell, str]]]:
    """Each block's summaries, and the cells that have no result, each with the reason."""
    cells = distinct_cells(blocks)
    wanted, results, missing = {cell.folder for cell in cells}, {}, []
    for cell in cells:
        try:
            if reason := why_missing(cell, wanted):
                raise FbpError(reason)
            results[cell.folder] = _read(cell, audit)
        except FbpError as error:
            missing.append((cell, str(error)))
    return [(block, [_summary(line, results) for line in block.lines]) for block in blocks], missing


def pairs(ours: Summary, theirs: Summary) -> list[tuple[Sample, Sample]]:
    """Runs of two lines that were tested on the same images, matched by seed where the lines have several."""
    found = []
    for result in ours.results:
        alike = [other for other in theirs.results if _same_test(result, other)]
        if len({cell.config.seed for cell in theirs.line.cells}) > 1:
            alike = [other for other in alike if other.cell.config.seed == result.cell.config.seed]
        found += [(result.sample, other.sample) for other in alike[:1]]
    return found


def _same_test(a: Result, b: Result) -> bool:
    ours, theirs = (each.run.record["data"] | {"raters": ""} for each in (a, b))  # Only some methods note the raters.
    return ours == theirs and np.array_equal(a.sample.images, b.sample.images)


def _read(cell: Cell, audit: bool) -> Result:
    run = Run(cell.folder)
    outputs, seconds = run.held_out, run.metrics["seconds"]
    if outputs is None:
        raise FbpError("It trained on every image, so it has no held-out figures.")
    times = {column: seconds[stage] for column, stage in STAGES.items() if stage in seconds}
    times["total_time"] = sum(seconds.values())
    curve = [record for record in run.curves() if record["stage"] == "diffusion"]
    doubted = _doubted(run) if audit and run.config.data.votes_per_image else None
    return Result(cell, run, Sample(run.dataset.take(outputs.rows), outputs), times, curve, doubted)


def _doubted(run: Run) -> np.ndarray:
    """The run saw a few of each image's votes, so the majority of all of them tells which labels were wrong."""
    ranked = run.arrays("out_of_fold")["rows"][Audit(run).order]
    rows = ranked[: -(-len(ranked) // 5)]
    return np.stack([run.units[rows], run.training_dataset.labels[rows] != run.dataset.labels[rows]])


def _summary(line: Line, results: dict[Path, Result]) -> Summary:
    found = [results[cell.folder] for cell in line.cells if cell.folder in results]
    if any(result.run.record["data"] != found[0].run.record["data"] for result in found):
        raise FbpError(
            f"The runs of {line.name} had different data, and cannot be averaged. Remove those that are out "
            f"of date, and run the study again:\n{listing(result.cell.folder for result in found)}"
        )
    return Summary(line, found)
