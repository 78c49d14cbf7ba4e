"""A run as an ONNX file: traced from the parts that score photos, and checked against them."""

import inspect
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnx

from fbp_jax.core.errors import FbpError
from fbp_jax.core.progress import working
from fbp_jax.core.storage import replacing
from fbp_jax.core.version import VERSION
from fbp_jax.data.splits import FINAL
from fbp_jax.engine import devices
from fbp_jax.engine.augment import to_unit_range
from fbp_jax.engine.features import extract
from fbp_jax.model import build_model
from fbp_jax.parts.interfaces import Array, Samples
from fbp_jax.runs.export.check import check
from fbp_jax.runs.export.graph import PRODUCER, Graph, for_batches, to_model
from fbp_jax.runs.export.layers import lower
from fbp_jax.runs.export.pictures import examples
from fbp_jax.runs.export.quantising import quantise
from fbp_jax.runs.export.tracing import trace
from fbp_jax.runs.run import Run
from fbp_jax.settings.config import backbones, reads_photos

_NAMES = ("image", "score", "score_low", "score_high", "probabilities")
_PICTURES = 16  # Half of them guide the rounding, and the others check the file.


def write_onnx(run: Run, path: Path, *, quantised: bool) -> None:
    if path.exists() and not _is_replaceable(path):
        raise FbpError(f"{path} is there already, and is not an earlier export. Choose another --out.")
    if not reads_photos(run.config):
        raise FbpError(
            "This run was trained on a file of features, so it has no network to write. Export it to a folder."
        )
    if run.config.diffusion.denoiser != "none" and run.config.diffusion.sampler != "ddim":
        raise FbpError(
            "This run cannot be written as ONNX, since diffusion.sampler=ancestral draws new noise at every step. "
            "Export it to a folder instead."
        )
    devices.start(join=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with working("Exporting"), devices.one_blas_thread(), replacing(path) as scratch:
        graph, (photos, images) = traced(run), examples(run, _PICTURES)
        if quantised:
            graph = quantise(graph, images[::2])
        model = to_model(for_batches(lower(graph)), _NAMES)
        onnx.helper.set_model_props(model, _metadata(run) | {"precision": "int8" if quantised else "float32"})
        scratch.write_bytes(model.SerializeToString())
        check(run, scratch, photos[1::2], images[1::2], quantised=quantised)


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(16)  # A model begins with its format's version and its producer.
    return not start or PRODUCER.encode() in start


def traced(run: Run) -> Graph:
    """From one photo's pixels to its outputs. With several traits, each output has an axis for them."""
    frozen = {key: run.weights[key] for key in backbones(run.config) if key in run.weights}
    frozen = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), frozen)
    classes = max(len(part.scale) for part in run.traits)

    def of_trait(part: Run, inputs: dict[str, jax.Array]) -> list[Array]:
        model, weights = build_model(run.config, part.scale), part.weights[FINAL]
        own = jax.tree.map(jnp.asarray, {name: weights[name] for name in model.WEIGHTS})
        prior, samples = model.prior.predict(own["prior"], inputs[model.prior.input]), Samples(None)
        if model.denoiser is not None:  # A program that was given compiler options cannot be traced as a part.
            encoded = (inputs[name] for name in model.encoder_inputs)
            samples = inspect.unwrap(model._sample)(own["denoiser"], own["target"], prior, *encoded)
        found = model.readout.read(weights["readout"], prior, samples)
        scores: list[Array] = [
            jnp.full(1, jnp.nan) if each is None else each for each in (found.score, found.low, found.high)
        ]
        return [*scores, jnp.pad(found.probs, ((0, 0), (0, classes - len(part.scale))))]

    def outputs(image: jax.Array) -> list[jax.Array]:
        inputs = {"image": to_unit_range(image[None])}
        if frozen:
            inputs["features"] = extract(run.config, frozen, image[None])
        each = zip(*(of_trait(part, inputs) for part in run.traits), strict=True)
        return [jnp.concatenate(rows) if len(rows) > 1 else rows[0][0] for rows in each]

    size = run.config.data.image_size
    return trace(outputs, jax.ShapeDtypeStruct((size, size, 3), np.uint8))


def _metadata(run: Run) -> dict[str, str]:
    several = len(run.traits) > 1
    scales = [part.scale for part in run.traits]
    about = {
        "traits": [part.record.get("trait", "") for part in run.traits],
        "classes": [scale.names for scale in scales] if several else run.scale.names,
        "values": [scale.values for scale in scales] if several else run.scale.values,
        "image_size": run.config.data.image_size,
        "framing": vars(run.framing),
    }
    return {key: json.dumps(value) for key, value in about.items()} | {"version": VERSION}
