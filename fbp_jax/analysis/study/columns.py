"""The metrics that a study's tables can show."""

from typing import NamedTuple


class Column(NamedTuple):
    heading: str
    digits: int
    factor: float = 1  # from the metric to the number shown


_OF_BOTH = {
    "accuracy": Column("Accuracy (%)", 2, 100),
    "precision": Column("Precision (%)", 2, 100),
    "recall": Column("Recall (%)", 2, 100),
    "f1": Column("F1 (%)", 2, 100),
    "pearson": Column("Pearson", 3),
    "spearman": Column("Spearman", 3),
    "mae": Column("MAE", 3),
    "rmse": Column("RMSE", 3),
    "log_loss": Column("Log-loss", 3),
    "ece": Column("ECE", 3),
    "coverage": Column("Coverage (%)", 1, 100),
    "interval_width": Column("Interval width", 3),
    "interval_score": Column("Interval score", 3),
}
COLUMNS = {
    **_OF_BOTH,
    "audit": Column("Audit's top fifth wrong (%)", 1, 100),
    "training_time": Column("Training (s)", 1),
    "prior_time": Column("Prior training (s)", 1),
    "total_time": Column("All stages (s)", 0),
    **{f"prior_{name}": c._replace(heading=f"Prior alone: {c.heading}") for name, c in _OF_BOTH.items()},
    **{
        f"sampled_{name}": _OF_BOTH[name]._replace(heading=f"Samples: {_OF_BOTH[name].heading}")
        for name in ("pearson", "spearman", "mae", "rmse")
    },
    "majority_accuracy": Column("Majority class (%)", 2, 100),
}
USUAL = ("accuracy", "precision", "recall", "f1", "pearson", "mae", "sampled_pearson", "sampled_mae", "training_time")
BASELINES = ("prior_accuracy", "majority_accuracy")  # in every table, whatever else it shows
STAGES = {"training_time": "diffusion", "prior_time": "prior"}  # the stage whose seconds a column shows
OF_WHOLE_RUNS = (*STAGES, "total_time", "audit")  # not metrics of the test images, so none for a group
