"""The report's charts, each with its caption."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from fbp_jax.analysis import charts
from fbp_jax.core.outputs import HeldOut
from fbp_jax.data.splits import FINAL
from fbp_jax.maths import metrics
from fbp_jax.runs.run import Run

_FEWEST_IN_BIN = 5
_CURVES = {"loss": "loss", "val_accuracy": "validation accuracy", "test_accuracy": "test accuracy"}
_MOST_CURVE_POINTS = 120


class Plot(NamedTuple):
    chart: Markup
    caption: str


def scores(run: Run, outputs: HeldOut) -> Plot:
    chart = charts.scatter(
        {"Images": (run.dataset.scores[outputs.rows], outputs.score)},
        title="Predicted against true score",
        x_label="The panel's mean rating",
        y_label="Predicted score",
        diagonal=True,
    )
    sampled = len(outputs.rows) > charts.MOST_POINTS
    return Plot(chart, f"A dot for each {f'of {charts.MOST_POINTS:,} evenly spaced images' if sampled else 'image'}.")


def calibration(run: Run, outputs: HeldOut) -> Plot:
    shown = {"Model": outputs.probs}
    if not np.allclose(outputs.probs, outputs.prior_probs, atol=1e-4):
        shown["Prior alone"] = outputs.prior_probs
    series = {}
    for name, probs in shown.items():
        bins = metrics.calibration_bins(probs, run.dataset.labels[outputs.rows], probs.argmax(1)).sum(1)
        count, confidence, right = bins[:, bins[0] >= min(_FEWEST_IN_BIN, bins[0].max())]
        series[name] = (confidence / count, right / count)
    chart = charts.line_chart(
        series, title="Calibration", x_label="Confidence", y_label="Share right", percent=True, diagonal=True
    )
    return Plot(
        chart,
        f"Below the dashed line is overconfident. The mean gap is {run.metrics['model']['ece']:.1%}. "
        f"Tenths of confidence with under {_FEWEST_IN_BIN} images are left out.",
    )


def confusion(run: Run, outputs: HeldOut, probs: np.ndarray, title: str, is_final: bool) -> Plot:
    counts = metrics.confusion(run.dataset.labels[outputs.rows], probs.argmax(1), len(run.scale))
    caption = f"Accuracy {counts.trace() / counts.sum():.1%}." + (
        " The model answers with this one." if is_final else ""
    )
    return Plot(charts.confusion_matrix(counts, run.scale.names, title), caption)


def class_shares(run: Run) -> Plot:
    classes = {"Training labels": run.training_dataset.labels[run.splits[FINAL].known]}
    if outputs := run.held_out:
        classes |= {"Held-out labels": run.dataset.labels[outputs.rows], "Predicted": outputs.probs.argmax(1)}
    counts = {name: np.bincount(labels, minlength=len(run.scale)) for name, labels in classes.items()}
    shares = {name: count / count.sum() for name, count in counts.items()}
    chart = charts.bar_chart(run.scale.names, shares, title="Class shares", x_label="Class", percent=True)
    return Plot(chart, f"Training images in each class: {' / '.join(f'{n:,}' for n in counts['Training labels'])}.")


def transition(run: Run) -> Plot:
    found, names, config = run.metrics, run.scale.names, run.config
    chart = charts.heatmap(
        found["transition"], names, names, title="Transition matrix", x_label="Label", y_label="Predicted class"
    )
    in_loss = config.correction.in_loss and config.diffusion.loss == "harmonic"
    uses = {"in the loss": in_loss, "at inference": found["matrix_at_inference"]}
    where = " and ".join(place for place, used in uses.items() if used) or "nowhere in this run"
    return Plot(
        chart,
        "The chance of each label, given the predicted class. A class that was never predicted keeps the "
        f"identity's row; the others' mean diagonal is {found['transition_mean_diagonal']:.2f}. Used {where}.",
    )


def curves(run: Run) -> list[Plot]:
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
            averaged = " Neighbouring steps are averaged." if longest > _MOST_CURVE_POINTS else ""
            shown.append(Plot(chart, caption + averaged))
    return shown


def _averaged(line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    means = np.array([part.mean(0) for part in np.array_split(line, min(len(line), _MOST_CURVE_POINTS))])
    return means[:, 0], means[:, 1]
