"""A run's figures as text for the terminal."""

from typing import Any

_SHARES = ("accuracy", "precision", "recall", "f1")
_SCORES = ("pearson", "mae", "rmse")
_HEADINGS = {
    "test": "{images:,} test images",
    "cross_validation": "{images:,} images, each scored by a model that did not train on it",
}


def describe(metrics: dict[str, Any]) -> str:
    if "model" not in metrics:
        return "The model trained on every image, so there are no held-out figures."
    model, blended = metrics["model"], metrics["diffusion_weight"] < 1
    rows = {"Majority class": {"accuracy": metrics["majority_accuracy"]}, "Prior alone": metrics["prior"]}
    if blended and "diffusion" in metrics:
        rows["Diffusion alone"] = metrics["diffusion"]
    if not blended or metrics["matrix_at_inference"]:
        source = "Both" if blended else "Diffusion"
        rows |= {f"{source}, {when} the matrix": metrics[f"{when}_matrix"] for when in ("before", "after")}
    final = "after" if metrics["matrix_at_inference"] else "before"
    rows["Final output" if blended else f"Final output ({final})"] = model
    lines = [
        _HEADINGS.get(metrics["evaluated_on"], "{images:,} images of {evaluated_on}").format(**metrics),
        " " * 28 + "".join(f"{name:>10}" for name in _SHARES + _SCORES),
    ]
    for title, figures in rows.items():
        cells = [f"{figures[name]:10.1%}" for name in _SHARES if name in figures]
        cells += [f"{figures[name]:10.3f}" for name in _SCORES if name in figures]
        lines.append(f"{title:28}{''.join(cells)}")
    if interval := metrics["intervals"]["model"].get("accuracy"):
        lines.append("95% interval of the final accuracy: {:.1%} to {:.1%}".format(*interval))
    if (weight := metrics["diffusion_weight"]) < 1:
        lines.append(
            f"The samples have a weight of {weight:.0%} in the probabilities. The rest, and the score, is the prior's."
        )
    if share := metrics.get("diverged_share"):
        lines.append(
            f"{share:.1%} of the samples diverged, and were replaced by their start. Train the denoiser longer."
        )
    if "coverage" in model:
        lines.append(f"The 90% intervals hold {model['coverage']:.1%} of the scores.")
        if not metrics.get("interval_from_samples", True):
            lines.append("The model that is kept gives every photo one width: its samples did not clearly do better.")
    if panel := metrics["reliability"]:
        lines.append(
            f"The panel's own reliability is {panel['icc']:.2f} (ICC, {panel['median_votes']:g} votes an image), "
            f"so Pearson cannot be much above {panel['pearson_ceiling']:.3f}."
        )
    if doubt := metrics.get("uncertainty"):
        lines.append(
            f"The samples are certain of {doubt['share_certain']:.1%} of the images; PAvPU is {doubt['pavpu']:.1%}."
        )
    return "\n".join(lines)


def cautions(metrics: dict[str, Any]) -> list[str]:
    """Reasons not to rely on the model, or on its figures."""
    if "model" not in metrics:
        return []
    found, prior, intervals = [], metrics["prior"], metrics["intervals"]
    lowest_gain = intervals.get("prior_gain", [prior["accuracy"] - metrics["majority_accuracy"]])[0]
    if lowest_gain <= 0:
        follows = intervals["prior"].get("pearson", [0])[0] > 0
        found.append(
            f"The prior's accuracy, {prior['accuracy']:.1%}, is not clearly better than the majority class's, "
            f"{metrics['majority_accuracy']:.1%}. "
            + (
                "Its scores do follow the ratings, so use those and not the classes."
                if follows
                else "Nor do its scores clearly follow the ratings: it may have learned nothing."
            )
        )
    if leaked := metrics.get("leaked"):
        found.append(
            f"In the split that came with the data, {leaked:,} test images have a copy or their subject among the "
            "training images, which flatters the figures."
        )
    return found
