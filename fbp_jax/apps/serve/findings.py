"""What the Review screen lists for one trait: the audit's rows, with their photos, votes and consensus."""

from typing import Any

import numpy as np

from fbp_jax.analysis.audit import Audit
from fbp_jax.analysis.charts import scatter
from fbp_jax.core.storage import digest
from fbp_jax.data.review import Subject
from fbp_jax.maths.raters import compare_raters
from fbp_jax.runs import consensus
from fbp_jax.runs.run import Run

Row = dict[str, Any]


class Findings:
    def __init__(self, run: Run) -> None:
        self.audit, self._data = Audit(run), run.training_dataset
        self.scale, self.groups = self._data.scale, self._data.group_rows
        hashes = run.arrays("hashes")["files"]
        estimates = [*consensus.table(self._data, run.arrays("consensus"))] if run.has_consensus else None
        self.photos: dict[str, tuple[str, str]] = {}  # by id: a path, and its content's hash in training
        self._images: dict[int, Row] = {}  # by the row in the run, the most doubtful first
        for at, row in zip(self.audit.rows_in_run[self.audit.order].tolist(), self.audit.rows(), strict=True):
            path = str(self._data.paths[at])
            self.photos[photo := digest(path)] = path, hashes[at]
            self._images[at] = (
                (estimates[at] if estimates else {"consensus": None})
                | row
                | {"photo": photo, "counts": self._data.votes[at]}
                | {"subject": Subject.named(file=row["file"], trait=run.trait)}
            )

    def images(self, group: str = "") -> list[Row]:
        wanted = set(self.groups[group].tolist()) if group else self._images
        return [row for at, row in self._images.items() if at in wanted]

    def overview(self, group: str) -> dict[str, str]:
        """A chart of those images, and its caption."""
        predicted, rated = np.transpose([(row["predicted_score"], row["mean_rating"]) for row in self.images(group)])
        title, series = group or "All training images", {"Images": (predicted, rated)}
        chart = scatter(series, title=title, x_label="Predicted", y_label="Mean rating", diagonal=True)
        return {"chart": chart, "caption": "Each dot is an image. The doubtful ones lie far from the diagonal."}

    def raters(self, group: str = "") -> list[Row]:
        """With a group, their votes on its images alone are compared. A weight is always from all their votes."""
        rows = self.audit.raters
        if group and rows and (ratings := self._data.take(self.groups[group]).ratings):
            weights = {row["rater"]: row["weight"] for row in rows}
            within = compare_raters(ratings, self.scale, self.audit.score_in_run[self.groups[group]])
            rows = [row | {"weight": weights.get(row["rater"])} for row in within]
        return [row | {"subject": Subject.named(rater=row["rater"], trait=self.audit.trait)} for row in rows]
