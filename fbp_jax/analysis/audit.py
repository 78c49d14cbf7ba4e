"""Ranking a run's training images by how unlikely their votes are. It reads the run's folder alone."""

import heapq
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from fbp_jax.core.publishing import has_columns
from fbp_jax.core.sheets import write_csv
from fbp_jax.maths import raters
from fbp_jax.maths.calibration import class_chances
from fbp_jax.maths.votes import error_guess, vote_table, weigh
from fbp_jax.runs.run import Run
from fbp_jax.settings.config import backbones, reads_photos
from fbp_jax.settings.keys import FROZEN_PRIORS

COLUMNS = (
    *("file", "label", "suggested", "probability", "doubt", "votes", "mean_rating", "predicted_score"),
    *("surprise", "note"),
)

_MOST_PRINTED = 5
_OUTLIER_SHARE, _OUTLIER_SPREAD = 0.05, 3  # Doubt assumes that so many images stray so many times as far.
_THIN_IMAGES, _THIN_SHARE = 10, 0.02  # A class with fewer images than either is thin.


class Audit:
    """Of one trait. `data` holds the images whose ratings the run could use. The arrays have an entry for each."""

    def __init__(self, run: Run) -> None:
        out_of_fold, everything = run.arrays("out_of_fold"), run.training_dataset
        self.trait, self.rows_in_run, self.score = run.trait, out_of_fold["rows"], out_of_fold["score"].astype(float)
        self.data = data = everything.take(self.rows_in_run)
        table = vote_table(data)
        guess = out_of_fold.get("guess", error_guess(self.score, 0.2 * self.score.var()))  # Formats 1 and 2 lack it.
        evidence = weigh(table, self.score, float(guess))
        gap, variance = evidence.mean - self.score, evidence.error + evidence.variance
        self.surprise = gap / np.sqrt(variance)
        self.order = np.argsort(-np.abs(self.surprise), kind="stable")
        odds = _OUTLIER_SHARE / (1 - _OUTLIER_SHARE) / _OUTLIER_SPREAD
        self.doubt = expit(np.log(odds) + self.surprise**2 * (1 - _OUTLIER_SPREAD**-2) / 2)
        trust = evidence.error / variance
        self.chances = class_chances(self.score + trust * gap, trust * evidence.variance, data.scale.values)
        self.predictor = _describe_predictor(run, self.score, data.scores)
        self.raters: list[dict[str, Any]] = []
        self.score_in_run = np.full(len(everything), np.nan)  # for all the run's images; NaN for a test image
        self.score_in_run[self.rows_in_run] = self.score
        if everything.ratings is not None and evidence.raters is not None:
            self.raters = raters.compare_raters(everything.ratings, everything.scale, self.score_in_run)
            self.raters = raters.with_weights(self.raters, table.names, evidence.raters)

    def rows(self) -> Iterator[dict[str, Any]]:
        """A row of `COLUMNS` for each image, the most doubtful first."""
        data, names, sizes = self.data, self.data.scale.names, self.data.panel_sizes
        thin = np.bincount(data.labels) < max(_THIN_IMAGES, _THIN_SHARE * len(data))
        for row in self.order:
            yield {
                "file": str(data.files[row]),
                "trait": self.trait,
                "label": names[data.labels[row]],
                "suggested": names[self.chances[row].argmax()],
                "probability": round(float(self.chances[row].max()), 6),
                "doubt": round(float(self.doubt[row]), 6),
                "votes": round(sizes[row]) if data.kind == "votes" else None,
                "mean_rating": round(float(data.scores[row]), 4),
                "predicted_score": round(float(self.score[row]), 4),
                "surprise": round(float(self.surprise[row]), 3),
                "note": "thin class" if thin[data.labels[row]] else "",
            }

    @property
    def verdict(self) -> str:
        return (
            f"The votes of {(self.doubt > 0.5).sum():,} of {len(self.data):,} images are unlikely, given the picture."
        )


def write(run: Run, path: Path) -> str:
    """Write the ranking to `path` and the raters' table beside it. Returns a summary for the terminal."""
    audits, named = [Audit(part) for part in run.traits], ["trait"] if len(run.traits) > 1 else []
    rows = [*heapq.merge(*(audit.rows() for audit in audits), key=lambda row: -abs(row["surprise"]))]
    write_csv(path, [COLUMNS[0], *named, *COLUMNS[1:]], rows)
    lines = (
        [f"{audit.trait}: {audit.verdict}" for audit in audits] if named else [audits[0].predictor, audits[0].verdict]
    )
    lines += ["", "  doubt  mean rating  predicted  file"]
    layout = "{doubt:7.1%}  {mean_rating:11.2f}  {predicted_score:9.2f}  {file}  {trait} {note}"
    lines += [*(layout.format(**row) for row in rows[:_MOST_PRINTED]), f"Wrote {path}"]
    if table := [row | {"trait": audit.trait} for audit in audits for row in audit.raters]:
        beside = _raters_path(path)
        write_csv(beside, [raters.COLUMNS[0], *named, *raters.COLUMNS[1:]], table)
        lines += ["", f"   bias  weight    votes  rater ({len({row['rater'] for row in table}):,} in all)"]
        layout = "{bias:+7.2f}  {weight:6.2f}  {votes:7,}  {rater}  {trait} {note}"
        lines += [*(layout.format(**row) for row in table[:_MOST_PRINTED]), f"Wrote {beside}"]
    # A name must not be able to send control codes to the terminal.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line.rstrip()) for line in lines)


def _describe_predictor(run: Run, predicted: np.ndarray, scores: np.ndarray) -> str:
    explained = max(0, 1 - np.square(scores - predicted).mean() / (scores.var() + 1e-12))
    frozen = run.config.prior.kind in FROZEN_PRIORS
    names = " and ".join(name for name, _ in backbones(run.config).values())
    features = f"frozen {names} features" if frozen else f"{names} before its fine-tuning"
    features = features if reads_photos(run.config) else "the features that were given"
    text = (
        f"The predictor is a leave-one-out ridge regression on {features}. It explains {explained:.0%} of the "
        "variance of the mean ratings."
    )
    if explained < 0.1:
        text += " So the pictures add little to this ranking."
    return text if frozen else f"{text} A run with --method panel has the strongest predictor."


def _raters_path(path: Path) -> Path:
    """The first of NAME-raters.csv, NAME-raters-2.csv, ... that is free, or holds a table of raters."""
    for number in itertools.count(1):
        beside = path.with_name(f"{path.stem}-raters{f'-{number}' if number > 1 else ''}.csv")
        if not beside.exists() or (beside.is_file() and has_columns(beside, raters.COLUMNS)):
            break
    return beside
