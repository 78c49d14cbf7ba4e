"""The table of config keys. Defaults, validation, a run's identity and `docs/config.md` all follow from it."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from fbp_jax.core.errors import FbpError
from fbp_jax.settings.reading import ReadOptions

FROZEN_PRIORS = ("ridge", "features")  # the kinds of prior whose backbones never learn

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_TYPES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


class Use(NamedTuple):
    """When a key has any effect: in words, and as a test of the values under their dotted keys."""

    when: str
    holds: Callable[[Mapping[str, Any]], bool]


@dataclass(frozen=True)
class Key:
    """A key's default, which gives its type and is the paper's value if it has one, and what else it may be."""

    default: Any
    meaning: str
    low: float = 0
    high: float = math.inf
    choices: tuple[Any, ...] = ()
    affects: Literal["results", "data", "nothing"] = "results"  # "data": only through what is read
    use: Use | None = None

    @property
    def allowed(self) -> str:
        if self.choices:
            return f"one of {', '.join(str(choice).lower() for choice in self.choices)}"
        words = _TYPES[type(self.default)]
        if type(self.default) in (int, float):
            words += f", {self.low} or more" if self.high == math.inf else f" from {self.low} to {self.high}"
        return words

    def is_used(self, values: Mapping[str, Any]) -> bool:
        return self.use is None or self.use.holds(values)

    def parse(self, name: str, given: Any) -> Any:
        """`given`, which may be text from a command line, as this key's type."""
        kind, text = type(self.default), str(given)
        try:
            value: Any = text if text in self.choices else _TRUTH[text.lower()] if kind is bool else kind(text)
            valid = value in self.choices or not self.choices
        except (KeyError, ValueError):
            valid = False
        if valid and kind in (int, float):
            valid = math.isfinite(value) and self.low <= value <= self.high
        if not valid:
            raise FbpError(f"{name} must be {self.allowed}, not {given!r}.")
        return value


def _fine_tunes(values: Mapping[str, Any]) -> bool:
    return values["prior.kind"] not in FROZEN_PRIORS


def _backbone_learns(values: Mapping[str, Any]) -> bool:
    return _fine_tunes(values) or bool(values["prior.teacher"])


def _unless(key: str, value: str) -> Use:
    return Use(f"{key} is not {value}", lambda values: values[key] != value)


_FINE_TUNED = Use("the prior is fine-tuned or distilled", _backbone_learns)
_ENCODED = Use("diffusion.encoder is an image network", lambda v: v["diffusion.encoder"] not in ("none", "features"))
_AUGMENTED = Use("an image network is trained", lambda values: _backbone_learns(values) or _ENCODED.holds(values))
_REFITTED = Use(
    "a fine-tuned prior's matrix is out_of_fold", lambda v: _fine_tunes(v) and v["correction.estimate"] == "out_of_fold"
)
_RANDOM_SPLIT = Use(
    "the split is random, or the share is 0",
    lambda v: not v["data.test_share"] or (v["data.split"] == "random" and not v["data.fold"]),
)
_DIFFUSES = _unless("diffusion.denoiser", "none")
_VALIDATES = Use(
    "there is a denoiser, the prior is fine-tuned or distilled, or the matrix is used if_better",
    lambda v: _DIFFUSES.holds(v) or _backbone_learns(v) or v["correction.at_inference"] == "if_better",
)
_OPTIMIZERS = ("adam", "amsgrad", "nadam")

KEYS: dict[str, Key] = {
    "name": Key("custom", "Names the default folder under `runs/`", affects="nothing"),
    "method": Key("fbp_diffusion", "As `--method`"),
    "seed": Key(0, "Fixes the split, the starting weights, the batches and the sampling noise", high=2**31 - 1),
    "batch_size": Key(16, "Over all devices together", low=2),
    "checkpoint_seconds": Key(300.0, "Time between checkpoints", affects="nothing"),
    "precision": Key(
        "auto",
        "Of training and frozen features. `auto` is bfloat16 where that pays. See [precision](cluster.md#precision)",
        choices=("auto", "float32", "bfloat16"),
    ),
    "miniature": Key(False, "Tiny versions of the networks. They have no pretrained weights"),
    "data.name": Key("", "A known dataset to look for", affects="data"),
    "data.path": Key("", "The path given with `--data`", affects="nothing"),
    "data.features": Key("", "The [file of features](features.md) given with `--features`", affects="nothing"),
    "data.review": Key("", "The file of [decisions](serve.md#review) given with `--review`", affects="nothing"),
    "data.split": Key(
        "random",
        "See above",
        choices=("random", "official", "official_60_40", "cross_validation", "auto"),
    ),
    "data.cross_validate_below": Key(
        0, "Images; see above", use=Use("data.split is auto", lambda values: values["data.split"] == "auto")
    ),
    "data.fold": Key(0, "See above", high=5),
    "data.test_share": Key(0.2, "Of each class, rounded down", high=0.9, use=_RANDOM_SPLIT),
    "data.val_share": Key(0.0, "Of the images that do not test. They choose the calibration", high=0.5, use=_VALIDATES),
    "data.votes_per_image": Key(0, "Keep this many random votes of each training image; 0 keeps all"),
    "data.image_size": Key(224, "The side that images are resized to", low=32, high=1024),
    "data.frame_faces": Key(
        False, "Crop training images to the face. `auto` does if the faces are small", choices=("auto", True, False)
    ),
    "data.enlarge": Key(False, "Train on each image as it is, turned by 180 degrees, and both mirrored"),
    "data.resident_mb": Key(1000, "Images stay on the device up to this size, and else stream", affects="nothing"),
    **{
        f"data.read.{field.name}": Key(
            field.default, field.metadata.get("help", ""), affects="nothing" if field.name == "images" else "data"
        )
        for field in dataclasses.fields(ReadOptions)
    },
    "augment.flip": Key(True, "Mirror half of the images", use=_AUGMENTED),
    "augment.degrees": Key(10.0, "The largest rotation", use=_AUGMENTED),
    "augment.jitter": Key(0.2, "The range of brightness, contrast and saturation", high=1, use=_AUGMENTED),
    "prior.kind": Key("classifier", "`classifier`, `dual`, `ridge` or `features`"),
    "prior.backbone": Key("mobilevit_xs", "One of the [backbones](backbones.md), or a vision transformer's hub name"),
    "prior.architecture": Key("", "Filled in by training, for a backbone with a hub name", affects="nothing"),
    "prior.weights": Key(
        "default",
        "The backbone's usual checkpoint, a hub name, a path, a student's run, or `none`",
    ),
    "prior.second_backbone": Key("none", "Another frozen backbone, whose features join the first's"),
    "prior.second_weights": Key(
        "default", "Its weights. `prior.weights=none` applies to both", use=_unless("prior.second_backbone", "none")
    ),
    "prior.teacher": Key("", "Filled in by `fbp distil`, to tell one teacher and its photos from another"),
    "prior.epochs": Key(11, "The last epoch is kept", low=1, use=_FINE_TUNED),
    "prior.optimizer": Key("amsgrad", "The prior's optimiser", choices=_OPTIMIZERS, use=_FINE_TUNED),
    "prior.learning_rate": Key(1e-4, "Its rate", use=_FINE_TUNED),
    "prior.schedule": Key("constant", "`cosine` warms up for 5%", choices=("constant", "cosine"), use=_FINE_TUNED),
    "prior.weight_decay": Key(0.0, "An L2 term", use=_FINE_TUNED),
    "prior.components": Key(0, "A ridge also gets the products of this many principal components", high=128),
    "prior.difficulty": Key(False, "A ridge also predicts the size of its own error, for the interval"),
    "prior.raters": Key(False, "A ridge allows for each named rater's offset and noise"),
    "prior.embedding": Key(
        "backbone",
        "What LRA-diffusion knows an image by. `ridge`, the predicted votes, serves where the backbone is untrained",
        choices=("backbone", "ridge"),
        use=Use("prior.kind is features", lambda values: values["prior.kind"] == "features"),
    ),
    "correction.estimate": Key(
        "in_sample", "Where the matrix comes from", choices=("in_sample", "out_of_fold", "votes", "identity")
    ),
    "correction.folds": Key(5, "Extra fine-tunings", low=2, high=20, use=_REFITTED),
    "correction.in_loss": Key(True, "Whether the harmonic loss applies the matrix, or the identity"),
    "correction.at_inference": Key(
        "always", "`if_better`: if it raises accuracy on validation images", choices=("always", "if_better", "never")
    ),
    "diffusion.target": Key("one_hot", "`one_hot`, `neighbours` or `histogram`"),
    "diffusion.loss": Key("harmonic", "`harmonic`, `noise`, `mmd` or `velocity`", use=_DIFFUSES),
    "diffusion.denoiser": Key(
        "timed",
        "The paper's, a small one that sees only the prior, or the prior alone",
        choices=("timed", "velocity", "none"),
    ),
    "diffusion.encoder": Key(
        "resnet18", "The denoiser's own image network, never pretrained; a frozen prior's `features`; or `none`"
    ),
    "diffusion.encoder_image_size": Key(
        0, "A smaller side for that network, from 32 up; 0 keeps the images'", use=_ENCODED
    ),
    "diffusion.identity_init": Key(
        True, "That network's output starts at 1. CARD's starts at random, and can collapse", use=_ENCODED
    ),
    "diffusion.width": Key(2048, "The denoiser's width", low=1, use=_DIFFUSES),
    "diffusion.num_steps": Key(1000, "Steps of the noise schedule", low=2, use=_DIFFUSES),
    "diffusion.beta_start": Key(1e-4, "Its first variance", low=1e-9, high=0.999, use=_DIFFUSES),
    "diffusion.beta_end": Key(0.02, "Its last variance", low=1e-9, high=0.999, use=_DIFFUSES),
    "diffusion.epochs": Key(100, "Of the denoiser's training", low=1, use=_DIFFUSES),
    "diffusion.max_steps": Key(0, "Ends it sooner; 0 is no limit", use=_DIFFUSES),
    "diffusion.eval_every": Key(
        10, "Epochs between logged accuracies, on validation or else test images; 0 is none", use=_DIFFUSES
    ),
    "diffusion.optimizer": Key("adam", "The denoiser's optimiser", choices=_OPTIMIZERS, use=_DIFFUSES),
    "diffusion.learning_rate": Key(1e-4, "Its highest rate", use=_DIFFUSES),
    "diffusion.warmup_share": Key(0.04, "Warm-up before the half cosine", high=0.9, use=_DIFFUSES),
    "diffusion.clip_norm": Key(1.0, "The gradient's largest norm", low=1e-9, use=_DIFFUSES),
    "diffusion.ema": Key(
        0.0, "The rate of a weight average to predict with, such as 0.9999; 0 is none", high=0.999999, use=_DIFFUSES
    ),
    "diffusion.precise_norm": Key(
        True,
        "After training, BatchNorm's statistics are measured again over many batches",
        use=Use("diffusion.denoiser is timed", lambda values: values["diffusion.denoiser"] == "timed"),
    ),
    "diffusion.sampler": Key(
        "ddim", "`ancestral` adds fresh noise at each step", choices=("ddim", "ancestral"), use=_DIFFUSES
    ),
    "diffusion.sampling_steps": Key(10, "DDIM's steps", low=1, use=_unless("diffusion.sampler", "ancestral")),
    "diffusion.sampling_stride": Key(
        1,
        "The sampler visits one timestep in this many, and is that many times quicker",
        low=1,
        use=Use("diffusion.sampler is ancestral", lambda values: values["diffusion.sampler"] == "ancestral"),
    ),
    "diffusion.samples": Key(
        1, "One DDIM sample starts at the prior itself; several start from noise", low=1, use=_DIFFUSES
    ),
    "diffusion.temperature": Key(
        1.0, "Of the map from a label to probabilities", low=1e-6, use=_unless("diffusion.target", "histogram")
    ),
}
DEFAULTS = {name: key.default for name, key in KEYS.items()}


def trains_on_images(values: Mapping[str, Any]) -> bool:
    return _AUGMENTED.holds(values)


def affecting(values: Mapping[str, Any], *what: str) -> dict[str, Any]:
    """Those of the values that are used, and affect one of `what`. A key of the user's own affects the results."""
    keys = {name: KEYS.get(name, Key(value, "")) for name, value in values.items()}
    return {name: values[name] for name, key in keys.items() if key.affects in what and key.is_used(values)}
