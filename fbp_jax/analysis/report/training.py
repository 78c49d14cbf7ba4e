"""The sections about what the model learned from, and how."""

from collections import defaultdict

import numpy as np

from fbp_jax.analysis import charts
from fbp_jax.analysis.markup import Markup
from fbp_jax.analysis.report.layout import Section, figure, figures, note
from fbp_jax.data.splits import FINAL
from fbp_jax.runs.run import Run

_CURVES = {"loss": "loss", "val_accuracy": "validation accuracy", "test_accuracy": "test accuracy"}
_MOST_CURVE_POINTS = 120


def sections(run: Run) -> list[Section]:
    curves = _curves(run)
    return [
        Section("Classes", figures(_class_shares(run), _transition(run))),
        Section("Training", figures(*curves) if curves else note("This run recorded no curves.")),
    ]


def _class_shares(run: Run) -> Markup:
    outputs, names = run.arrays("outputs"), run.scale.names
    classes = {"Training labels": run.training_dataset.labels[run.splits[FINAL].known]}
    if len(outputs["rows"]):
        classes |= {
            "Held-out labels": run.dataset.labels[outputs["rows"]],
            "Predicted": outputs["probs"].argmax(1),
        }
    counts = {name: np.bincount(labels, minlength=len(names)) for name, labels in classes.items()}
    shares = {name: count / count.sum() for name, count in counts.items()}
    chart = charts.bar_chart(names, shares, title="Class shares", x_label="Class", percent=True)
    return figure(chart, f"Training images in each class: {' / '.join(f'{n:,}' for n in counts['Training labels'])}.")


def _transition(run: Run) -> Markup:
    found, names = run.metrics, run.scale.names
    chart = charts.heatmap(
        found["transition"],
        names,
        names,
        title="Transition matrix",
        x_label="Label",
        y_label="Predicted class",
    )
    in_loss = run.config.correction.in_loss and run.config.diffusion.loss == "harmonic"
    uses = {"in the loss": in_loss, "at inference": found["matrix_at_inference"]}
    where = " and ".join(place for place, used in uses.items() if used)
    return figure(
        chart,
        f"The chance of each label, given the predicted class. A class that was never predicted keeps the "
        f"identity's row; the others' mean diagonal is {found['transition_mean_diagonal']:.2f}. "
        f"Used {where or 'nowhere in this run'}.",
    )


def _curves(run: Run) -> list[Markup]:
    """A chart for each stage and quantity, with a line for each of the run's models."""
    points: dict[tuple[str, str], dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for record in run.curves():
        model, _, stage = record["stage"].rpartition("-")
        if (model or FINAL) in run.splits:  # not the extra priors behind an out-of-fold matrix
            for key in (key for key in _CURVES if key in record):
                points[stage, key][model or FINAL].append((record["step"], record[key]))
    shown = []
    for (stage, key), lines in points.items():
        longest = max(map(len, lines.values()))
        if key == "loss" or longest > 1:
            chart = charts.line_chart(
                {model: _averaged(np.array(line)) for model, line in lines.items()},
                title=f"{stage.capitalize()}: {_CURVES[key]}",
                x_label="Step",
                percent=key != "loss",
            )
            caption = "On the training batches." if key == "loss" else "Nothing was chosen by this curve."
            shown.append(figure(chart, caption + " Neighbouring steps are averaged." * (longest > _MOST_CURVE_POINTS)))
    return shown


def _averaged(line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    means = np.array([part.mean(0) for part in np.array_split(line, min(len(line), _MOST_CURVE_POINTS))])
    return means[:, 0], means[:, 1]
