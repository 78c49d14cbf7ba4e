"""What each of a study's tables holds."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fbp_jax.analysis.study import statistics
from fbp_jax.analysis.study.columns import COLUMNS, OF_WHOLE_RUNS
from fbp_jax.analysis.study.formats import Number, Table
from fbp_jax.analysis.study.grid import Block, Cell
from fbp_jax.analysis.study.results import Summaries, Summary, pairs
from fbp_jax.analysis.study.spec import Study
from fbp_jax.analysis.study.statistics import Estimate, Sample

_INTERVALS = (
    "Means over the runs, with 95% intervals from resampling the test images. Copies, and photos of one "
    "subject, are drawn together, and for all the runs that share them."
)
_NOTES = {
    "training_time": "Training time is the diffusion stage's, without the prior.",
    "total_time": "All stages include the frozen features only in the run that first needs them.",
    "audit": "The audit's figure is the share of its most doubted fifth of labels that all the votes contradict.",
}
_MEASURES = {
    "accuracy": ("Accuracy", " (points)"),
    "log_loss": ("Log-loss", ""),
    "interval_score": ("Interval score", ""),
}
_TESTS = (
    "The row less what it is set against, on the same images. Accuracy: McNemar's exact test, extended to "
    "flip together an image's copies, its subject's other photos and its runs. The others: a paired t-test. "
    "Holm's correction is over the lines of this table, for each measure."
)


def block_tables(study: Study, block: Block, summaries: list[Summary]) -> Iterator[Table]:
    """A block's results, paired tests and figures per group. A table with nothing to show has no records."""
    if not any(summary.results for summary in summaries):
        return
    context = _context(block)
    records = [
        _names(summary)
        | {"Runs": f"{len(summary.results)} of {len(summary.line.cells)}"}
        | {"Images": statistics.count_images(summary.samples) if summary.results else None}
        | _numbers(summary.metrics, study.columns)
        for summary in summaries
    ]
    notes = [_INTERVALS, *(note for column, note in _NOTES.items() if column in study.columns)]
    notes += [f"{row.name}: {row.note}" for row in study.rows if row.note]
    yield Table("results", block.name, records, context, " ".join(notes))
    tests, remarks = _tests(summaries)
    yield Table("tests", f"{block.name}: paired tests", tests, context, " ".join([_TESTS, *remarks]))
    if study.groups:
        records = [record for summary in summaries for record in _groups(summary, study.columns)]
        yield Table("groups", f"{block.name}: by group", records, context, _INTERVALS)


def runs_table(everything: Summaries) -> Table:
    """Every figure of every run, for the spread over folds and seeds."""
    records = []
    for block, summaries in everything:
        for summary in summaries:
            for result in summary.results:
                config, folder = result.cell.config, result.cell.folder
                metrics = {name: Estimate(v) for name, v in result.metrics.items()}
                run = {
                    "Fold": config.data.fold or None,
                    "Seed": config.seed,
                    "Images": len(result.sample.data),
                }
                where = {"Folder": "/".join(folder.parts[-3:])}
                records.append(_context(block) | _names(summary) | run | _numbers(metrics, [*COLUMNS]) | where)
    return Table("runs", "Each run", records)


def published_table(study: Study) -> Table:
    names = [name for name in COLUMNS if any(name in cited for cited in study.published)]
    records = [
        {"Method": cited["name"], "Dataset": cited.get("dataset")}
        | {COLUMNS[name].heading: cited.get(name) for name in names}
        | {"Source and protocol": cited.get("source")}
        for cited in study.published
    ]
    note = "These were not measured here. Their splits and protocols differ from those of this study's runs."
    return Table("published", "Published figures, as cited", records, note=note)


def missing_table(missing: list[tuple[Cell, str]]) -> Table:
    return Table("missing", "Cells with no result", [{"Cell": c.title, "Reason": why} for c, why in missing])


def _context(block: Block) -> dict[str, str]:
    named = {"Dataset": block.dataset, "Condition": block.condition, "Sweep": " and ".join(block.swept)}
    return {heading: name for heading, name in named.items() if name}


def _names(summary: Summary) -> dict[str, Any]:
    return {"Method": summary.line.row.name, **summary.line.point}


def _number(estimate: Estimate, name: str, sign: str = "") -> Number:
    column = COLUMNS[name]
    shown = Estimate._make(None if value is None else value * column.factor for value in estimate)
    return Number(shown, f"{sign}z.{column.digits}f")


def _numbers(metrics: Mapping[str, Estimate], columns: Sequence[str]) -> dict[str, Any]:
    return {COLUMNS[name].heading: _number(metrics[name], name) if name in metrics else None for name in columns}


def _groups(summary: Summary, columns: Sequence[str]) -> Iterator[dict[str, Any]]:
    names = {name for s in summary.samples for name in s.data.group_rows}
    for name in sorted(names):
        samples = [s.of_group(name) for s in summary.samples if name in s.data.group_rows]
        yield (
            _names(summary)
            | {"Group": name, "Images": statistics.count_images(samples)}
            | _numbers(statistics.estimate(samples), [column for column in columns if column not in OF_WHOLE_RUNS])
        )


def _tests(summaries: list[Summary]) -> tuple[list[dict[str, Any]], list[str]]:
    """A record for each comparison, and a remark for each that cannot be made."""
    contests: list[tuple[Summary, str, list[tuple[Sample, Sample]], bool]] = []
    finished, remarks = [summary for summary in summaries if summary.results], []
    for ours in finished:
        for theirs in finished:
            wanted = (theirs.line.row.name, theirs.line.point) == (ours.line.row.reference, ours.line.point)
            if wanted and theirs is not ours:
                if matched := pairs(ours, theirs):
                    contests.append((ours, theirs.line.row.name, matched, False))
                else:
                    remarks.append(f"{ours.line.name} has no run with the same test images as its reference.")
    contests += [(ours, "its own prior", [(s, s) for s in ours.samples], True) for ours in finished]

    records = [_names(ours) | {"Against": name, "Runs": len(matched)} for ours, name, matched, _ in contests]
    outcomes = [statistics.compare(matched, prior) for _, _, matched, prior in contests]
    for name, (title, unit) in _MEASURES.items():
        tested = [(record, found[name]) for record, found in zip(records, outcomes, strict=True) if name in found]
        adjusted = statistics.holm([difference.p for _, difference in tested])
        for (record, difference), p in zip(tested, adjusted, strict=True):
            record[f"{title} difference{unit}"] = _number(difference.estimate, name, "+")
            record[f"{title} p"] = Number(Estimate(difference.p), ".3g")
            record[f"{title} p, Holm"] = Number(Estimate(float(p)), ".3g")
    return records, remarks
