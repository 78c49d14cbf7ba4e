"""Ranking a run's training labels by doubt. It reads the run's folder alone, and changes no data."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fbp_jax.core.sheets import write_csv
from fbp_jax.maths import raters
from fbp_jax.maths.doubt import majority_chances
from fbp_jax.runs.run import Run
from fbp_jax.settings.config import backbones

COLUMNS = ("file", "label", "suggested", "probability", "doubt", "votes", "mean_rating", "predicted_score")

_MOST_PRINTED = 5


class Audit:
    """`data` holds the images whose ratings the run could use. The arrays have one entry for each."""

    def __init__(self, run: Run) -> None:
        out_of_fold, everything = run.arrays("out_of_fold"), run.training_dataset
        self.data, self.score = everything.take(out_of_fold["rows"]), out_of_fold["score"]
        self.chances = majority_chances(self.data.votes, out_of_fold["probs"], self.score)
        self.doubt = 1 - self.chances[np.arange(len(self.data)), self.data.labels]
        self.suggested = self.chances.argmax(1)
        self.order = np.argsort(-self.doubt, kind="stable")
        self.predictor = _describe_predictor(run, out_of_fold["probs"].argmax(1), self.data.labels)
        self.raters: list[dict[str, Any]] = []
        if everything.ratings is not None:
            predicted = np.full(len(everything), np.nan)
            predicted[out_of_fold["rows"]] = self.score
            self.raters = raters.compare_raters(everything.ratings, everything.scale, predicted)

    def rows(self) -> Iterator[dict[str, Any]]:
        """A row of `COLUMNS` for each image, the most doubtful first."""
        data, names = self.data, self.data.scale.names
        for row in self.order:
            yield {
                "file": str(data.files[row]),
                "label": names[data.labels[row]],
                "suggested": names[self.suggested[row]],
                "probability": round(float(self.chances[row].max()), 6),
                "doubt": round(float(self.doubt[row]), 6),
                "votes": round(float(data.votes[row].sum())) if data.kind == "votes" else None,
                "mean_rating": round(float(data.scores[row]), 4),
                "predicted_score": round(float(self.score[row]), 4),
            }

    @property
    def verdict(self) -> str:
        disputed = int((self.suggested != self.data.labels).sum())
        text = f"For {disputed:,} of {len(self.data):,} training labels, another class is likelier."
        if self.data.votes.sum(1).max() < 1.5:
            text += " Each label counts as one rater's vote; a whole panel's deserves less doubt."
        return text


def write(run: Run, path: Path) -> str:
    """Write the ranking to `path` and the raters' figures beside it. Returns a summary for the terminal."""
    audit = Audit(run)
    write_csv(path, COLUMNS, audit.rows())
    lines = [audit.predictor, audit.verdict, "", f"{'doubt':>7}  label -> suggested (probability)  file"]
    for row in itertools.islice(audit.rows(), _MOST_PRINTED):
        change = "{label} -> {suggested} ({probability:.0%})".format(**row)
        lines.append(f"{row['doubt']:7.1%}  {change:32}  {row['file']}")
    lines.append(f"Wrote {path}")
    if audit.raters:
        beside = _raters_path(path)
        write_csv(beside, raters.COLUMNS, audit.raters)
        lines += [
            "",
            f"{'bias':>7}  agreement    votes  rater ({len(audit.raters):,}, the most biased first)",
        ]
        layout = "{bias:+7.2f}  {agreement:9.0%}  {votes:7,}  {rater}"
        lines += [*(layout.format(**row) for row in audit.raters[:_MOST_PRINTED]), f"Wrote {beside}"]
    # A name must not be able to send control codes to the terminal.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


def _describe_predictor(run: Run, predicted: np.ndarray, labels: np.ndarray) -> str:
    prior = run.config.prior
    accuracy, commonest = (predicted == labels).mean(), np.bincount(labels).max() / len(labels)
    frozen = prior.kind in ("ridge", "features")
    names = " and ".join(name for name, _ in backbones(run.config).values())
    features = f"frozen {names} features" if frozen else f"{names} before its fine-tuning"
    text = (
        f"The predictor is a leave-one-out ridge regression on {features}. Out of fold it matches "
        f"{accuracy:.1%} of the labels (the commonest class: {commonest:.1%})."
    )
    if accuracy < commonest + 0.02:
        text += " That is hardly better, so the pictures add little to this ranking."
    return text if frozen else f"{text} A run with --method panel has the strongest predictor."


def _raters_path(path: Path) -> Path:
    """The first of NAME-raters.csv, NAME-raters-2.csv, ... that is free, or holds a table of raters."""
    header = f"{','.join(raters.COLUMNS)}\n".encode()
    for number in itertools.count(1):
        beside = path.with_name(f"{path.stem}-raters{f'-{number}' if number > 1 else ''}.csv")
        if not beside.exists() or (beside.is_file() and beside.read_bytes().startswith(header)):
            break
    return beside
