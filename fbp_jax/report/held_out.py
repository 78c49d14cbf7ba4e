"""The sections about images that the model did not train on."""

from typing import Any

import numpy as np

from fbp_jax import charts, metrics
from fbp_jax.data.dataset import Dataset
from fbp_jax.markup import Markup, element, join
from fbp_jax.readout import Arrays
from fbp_jax.report.layout import Section, figure, figures, note, table
from fbp_jax.run import Run

_FIGURES = {  # key: title, format
    "accuracy": ("Accuracy", ".1%"),
    "precision": ("Precision", ".1%"),
    "recall": ("Recall", ".1%"),
    "f1": ("F1", ".1%"),
    "pearson": ("Pearson correlation", ".3f"),
    "mae": ("Mean absolute error", ".3f"),
    "rmse": ("Root mean square error", ".3f"),
    "log_loss": ("Log loss", ".3f"),
    "ece": ("Calibration error", ".1%"),
    "coverage": ("Coverage of the 90% interval", ".1%"),
    "interval_width": ("Width of that interval", ".2f"),
    "interval_score": ("Its width plus a penalty for misses", ".2f"),
}
_MOST_GROUPS = 30
_FEWEST_IN_BIN = 5


def sections(run: Run) -> list[Section]:
    found = run.metrics
    if "model" not in found:
        return [Section("Results", note("The model trained on every image, so there are no held-out figures."))]
    outputs = run.arrays("outputs")
    data = run.dataset.take(outputs["rows"])
    made = [
        _results(found, run.config.data.votes_per_image),
        Section("Predictions", figures(_scores(data, outputs), _calibration(data, outputs, found))),
        _confusion(data, outputs, found),
    ]
    return [*made, _groups(data, outputs, found)] if "groups" in found else made


def _estimate(key: str, value: float | None, interval: list[float] | None) -> Markup | None:
    if value is None or interval is None:
        return None
    style = _FIGURES[key][1]
    return join(f"{value:{style}} ", element("small", f"{interval[0]:{style}} to {interval[1]:{style}}"))


def _results(found: dict[str, Any], votes_per_image: int) -> Section:
    intervals = found["intervals"]
    columns = {
        "Model": (found["model"], intervals["model"]),
        "Prior alone": (found["prior"], intervals["prior"]),
        "Majority class": (
            {"accuracy": found["majority_accuracy"]},
            {"accuracy": intervals["majority_accuracy"]},
        ),
    }
    cells = {
        key: [_estimate(key, values.get(key), ends.get(key)) for values, ends in columns.values()]
        for key in _FIGURES
        if key in found["model"]
    }
    tiles = {
        "Accuracy": cells["accuracy"][0],
        "Prior alone": cells["accuracy"][1],
        "Majority class": cells["accuracy"][2],
        "Pearson correlation": cells["pearson"][0],
    }
    crossed = found["evaluated_on"] == "cross_validation"
    images = "images, each scored by a model that did not train on it" if crossed else "test images"
    text = f"On {found['images']:,} {images}. Beside each figure is its 95% bootstrap interval."
    if votes_per_image:
        text += f" Training saw {votes_per_image} of each image's votes, and these figures are against all."
    if panel := found["reliability"]:
        text += (
            f" The panel's own reliability is {panel['icc']:.2f} (ICC, {panel['median_votes']:g} votes an "
            f"image), so Pearson cannot be much above {panel['pearson_ceiling']:.3f}."
        )
    if samples := found.get("uncertainty"):
        text += f" The samples are certain of {samples['share_certain']:.1%} of the images"
        text += f" (PAvPU {samples['pavpu']:.1%})."
    return Section(
        "Results",
        element(
            "dl",
            *(element("div", element("dt", k), element("dd", v)) for k, v in tiles.items()),
            class_="tiles",
        ),
        note(text),
        table(["", *columns], ([_FIGURES[key][0], *row] for key, row in cells.items())),
    )


def _scores(data: Dataset, outputs: Arrays) -> Markup:
    chart = charts.scatter(
        {"Images": (data.scores, outputs["score"])},
        title="Predicted against true score",
        x_label="The panel's mean rating",
        y_label="Predicted score",
        diagonal=True,
    )
    sampled = len(data) > charts.MOST_POINTS
    return figure(chart, f"A dot for each {f'of {charts.MOST_POINTS:,} evenly spaced images' if sampled else 'image'}.")


def _calibration(data: Dataset, outputs: Arrays, found: dict[str, Any]) -> Markup:
    series = {}
    for name, probs in (("Model", outputs["probs"]), ("Prior alone", outputs["prior_probs"])):
        bins = metrics.calibration_bins(probs, data.labels, probs.argmax(1))
        count, confidence, right = bins[:, bins[0] >= min(_FEWEST_IN_BIN, bins[0].max())]
        series[name] = (confidence / count, right / count)
    chart = charts.line_chart(
        series, title="Calibration", x_label="Confidence", y_label="Share right", percent=True, diagonal=True
    )
    return figure(
        chart,
        f"Below the dashed line is overconfident. The mean gap is {found['model']['ece']:.1%}. "
        f"Tenths of confidence with under {_FEWEST_IN_BIN} images are left out."
        + " The two lines coincide."
        * np.allclose(outputs["probs"], outputs["prior_probs"], atol=1e-4),
    )


def _confusion(data: Dataset, outputs: Arrays, found: dict[str, Any]) -> Section:
    names, shown = data.scale.names, []
    for when in ("before", "after"):
        counts = metrics.confusion(data.labels, outputs[when].argmax(1), len(names))
        chart = charts.heatmap(
            counts,
            names,
            names,
            title=f"{when.capitalize()} the correction",
            x_label="Predicted",
            y_label="Label",
            cell_format=".0f",
            by_row=True,
        )
        used = " The model answers with this one." * (found["matrix_at_inference"] == (when == "after"))
        shown.append(figure(chart, f"Accuracy {found[f'{when}_matrix']['accuracy']:.1%}.{used}"))
    text = "The correction multiplies the class probabilities by the transition matrix."
    return Section("Confusion", note(text), figures(*shown))


def _groups(data: Dataset, outputs: Arrays, found: dict[str, Any]) -> Section:
    groups, group_rows, rows = found["groups"], data.group_rows, []
    keys = [key for key in ("pearson", "mae", "coverage") if key in found["model"]]
    for name in sorted(groups, key=lambda name: -groups[name]["images"])[:_MOST_GROUPS]:
        group, members = groups[name], group_rows[name]
        accuracies = (group["model"]["accuracy"], group["prior"]["accuracy"], group["majority_accuracy"])
        rows.append(
            [
                name or "(no group)",
                f"{group['images']:,}",
                *(f"{accuracy:.1%}" for accuracy in accuracies),
                *(format(group["model"][key], _FIGURES[key][1]) for key in keys),
                f"{data.scores[members].mean():.2f}",
                f"{outputs['score'][members].mean():.2f}",
            ]
        )
    text = "A gap in mean rating is this panel's, and the model learns it. Figures for small groups are noisy."
    if len(groups) > _MOST_GROUPS:
        text += f" These are the {_MOST_GROUPS} largest of {len(groups):,} groups; metrics.json has all."
    headings = ["Group", "Images", "Accuracy", "Prior alone", "Majority class", "Pearson", "MAE", "Coverage"]
    return Section("Groups", note(text), table([*headings[: 5 + len(keys)], "Mean rating", "Mean prediction"], rows))
