"""The model card: what a score is, what it is not, and where the model came from."""

import numpy as np

from fbp_jax.data.ratings.known.catalogue import KNOWN
from fbp_jax.data.splits import FINAL
from fbp_jax.markup import element, join
from fbp_jax.report.layout import Section
from fbp_jax.run import Run
from fbp_jax.settings.base import backbones

GIST = "A score estimates one panel's opinion of a photo. It is no measure of a person."
_STARTS, _OTHER_START = {"none": "random", "default": "its default"}, "the user's own"


def data_title(run: Run) -> str:
    name = run.dataset.name
    return KNOWN[name].title if name in KNOWN else "Demo data" if name == "demo" else "Own ratings"


def section(run: Run) -> Section:
    data, config, split = run.training_dataset, run.config, run.splits[FINAL]
    unnamed = "The demo's faces are drawn." if data.name == "demo" else "Ask the owners of the photos and ratings."
    terms = KNOWN[data.name].licence if data.name in KNOWN else unnamed
    votes = np.median(data.votes.sum(1))
    ratings = "a mean rating" if data.kind == "means" else f"a median of {votes:g} vote{'' if votes == 1 else 's'}"
    networks = " and ".join(
        f"{name}{' (miniature)' * config.miniature} from {_STARTS.get(weights, _OTHER_START)} weights"
        for name, weights in backbones(config).values()
    )
    entries = {
        "What a score is": (
            "An estimate of one panel's opinion of a photo. It carries that panel's biases, about age, sex, "
            "skin colour, styling and photography among others. Another panel would rate otherwise."
        ),
        "What it is not": (
            "It is no measure of a person, and it is not for decisions about one: not in hiring, admission, "
            "lending, dating or treatment, nor anywhere else."
        ),
        "Where it holds": "The figures here are for photos like the training images, and for no others.",
        "Licence": f"The training data's licence applies to this model and to its outputs. {terms}",
        "Data": (
            f"{data_title(run)}: {len(data):,} images with {ratings} each, in the classes "
            f"{', '.join(run.scale.names)}. The model trained on {len(split.train):,} and was validated on "
            f"{len(split.val):,}."
        ),
        "Model": (
            f"Method {config.method}, with a {config.prior.kind} prior on {networks}, "
            f"at {config.data.image_size} pixels. Seed {config.seed}, fbp-jax {run.record['version']}."
        ),
    }
    pairs = (join(element("dt", name), element("dd", text)) for name, text in entries.items())
    return Section("Model card", element("dl", *pairs, class_="card"))
