"""A run's figures as text for the terminal."""

from typing import Any

_SHARES = ("accuracy", "precision", "recall", "f1")
_SCORES = ("pearson", "mae", "rmse")
_HEADINGS = {
    "test": "{images:,} test images",
    "cross_validation": "{images:,} images, each scored by a model that did not train on it",
}
_OF_SCORES = {"pearson": ".3f", "spearman": ".3f", "mae": ".3f", "coverage": ".1%"}
_MOST_GROUPS = 12

Metrics = dict[str, Any]


def describe(metrics: Metrics) -> str:
    """Scores come first, unless sampled labels decide the class, as in the paper's methods."""
    if "traits" in metrics:
        return _describe_traits(metrics["traits"])
    if "model" not in metrics:
        return "\n".join(["The model trained on every image, so there are no held-out figures.", *_votes(metrics)])
    lines = [_HEADINGS.get(metrics["evaluated_on"], "{images:,} images of {evaluated_on}").format(**metrics)]
    if "coverage" in metrics["model"] and metrics["diffusion_weight"] < 1:
        lines += [*_scores(metrics), "", *_classes(metrics, _SHARES), "", *_votes(metrics)]
    else:
        lines += _classes(metrics, _SHARES + _SCORES)
        if coverage := metrics["model"].get("coverage"):
            lines.append(
                f"The score is the prior's, and its 90% interval covers {coverage:.1%}. "
                f"The samples' own score has a Pearson of {metrics['diffusion']['pearson']:.3f}."
            )
    if share := metrics.get("diverged_share"):
        lines.append(f"{share:.1%} of the samples diverged, and were replaced by the prior. Train the denoiser longer.")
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


def _table(rows: dict[str, Metrics], styles: dict[str, str]) -> list[str]:
    names = ["".join(c if c.isprintable() else "?" for c in name) for name in rows]  # no control codes
    width = max(28, *map(len, names))
    lines = [" " * width + "".join(f"{key:>10}" for key in styles)]
    for name, row in zip(names, rows.values(), strict=True):
        cells = (format(row[key], style) if row.get(key) is not None else "" for key, style in styles.items())
        lines.append(f"{name:{width}}{''.join(f'{cell:>10}' for cell in cells)}".rstrip())
    return lines


def _scores(metrics: Metrics) -> list[str]:
    rows = {"Model": metrics["model"], "Constant guess": {"mae": metrics.get("constant_mae")}}
    if metrics["reliability"]:
        rows["Ceiling, for these votes"] = {"pearson": metrics["reliability"]["pearson_ceiling"]}
    groups = sorted(metrics.get("groups", {}).items(), key=lambda group: -group[1]["images"])[:_MOST_GROUPS]
    rows |= {f"  {name} ({group['images']:,})": group["model"] for name, group in groups}
    ends = metrics["intervals"]["model"].get("pearson")
    return _table(rows, _OF_SCORES) + (["95% interval of Pearson: {:.3f} to {:.3f}".format(*ends)] if ends else [])


def _classes(metrics: Metrics, keys: tuple[str, ...]) -> list[str]:
    """Diffusion and the matrix appear only where they have a part in the answer."""
    weight, uses_matrix = metrics["diffusion_weight"], metrics["matrix_at_inference"]
    rows = {"Majority class": {"accuracy": metrics["majority_accuracy"]}}
    if weight or uses_matrix:
        rows["Prior alone"] = metrics["prior"]
    if 0 < weight < 1 and "diffusion" in metrics:
        rows["Diffusion alone"] = metrics["diffusion"]
    if weight == 1 or uses_matrix:
        source = "Diffusion" if weight == 1 else "Both" if weight else "Prior"
        rows |= {f"{source}, {when} the matrix": metrics[f"{when}_matrix"] for when in ("before", "after")}
    final = f"Final output ({'after' if uses_matrix else 'before'})" if weight == 1 else "Model"
    lines = _table(rows | {final: metrics["model"]}, {key: ".1%" if key in _SHARES else ".3f" for key in keys})
    if interval := metrics["intervals"]["model"].get("accuracy"):
        lines.append("95% interval of the final accuracy: {:.1%} to {:.1%}".format(*interval))
    if 0 < weight < 1:
        lines.append(f"The samples have a weight of {weight:.0%} in the probabilities. The score is the prior's.")
    return lines


def _votes(metrics: Metrics) -> list[str]:
    if "worth" not in (found := metrics.get("consensus", {})):
        return []
    votes, worth = (f"{round(found[key], 1):,.5g}" for key in ("votes", "worth"))
    return [f"In consensus.csv, an image's {votes} votes and its picture are worth about {worth}."]


def _describe_traits(traits: dict[str, Metrics]) -> str:
    rows = {
        name: found.get("model", {})
        | {"constant": found.get("constant_mae"), "ceiling": (found["reliability"] or {}).get("pearson_ceiling")}
        | found.get("consensus", {})
        for name, found in traits.items()
    }
    styles = _OF_SCORES | {"ceiling": ".3f", "constant": ".3f", "votes": ",.1f", "worth": ",.1f"}
    key = (
        "ceiling: of Pearson. constant: the MAE of a constant guess. worth: of an image's votes and picture, in votes."
    )
    return "\n".join([*_table(rows, styles), key])


def cautions(metrics: Metrics) -> list[str]:
    """Reasons not to rely on the model, or on its figures."""
    if "traits" in metrics:
        return [f"{name}: {sentence}" for name, found in metrics["traits"].items() for sentence in cautions(found)]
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
