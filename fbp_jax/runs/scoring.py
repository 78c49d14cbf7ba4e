"""Scoring new photos with a run."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np

from fbp_jax.core.errors import FbpError
from fbp_jax.core.predictions import Photo, Prediction, from_outputs
from fbp_jax.core.progress import Progress
from fbp_jax.data.images import quality
from fbp_jax.data.images.framing import Framed, frame
from fbp_jax.data.images.photos import find_photos, open_photo
from fbp_jax.data.prepare import workers
from fbp_jax.data.splits import FINAL
from fbp_jax.engine import devices
from fbp_jax.engine.features import extract, place_weights
from fbp_jax.maths import novelty
from fbp_jax.model import build_model
from fbp_jax.parts.diffusion_model import DiffusionModel
from fbp_jax.runs.folder import RunFolder
from fbp_jax.settings.config import backbones


def warnings(
    run: RunFolder, model: str, framing: Iterable[str], measures: np.ndarray, embeddings: np.ndarray
) -> list[str]:
    """Each image's reasons for doubt, as one text: those from its `framing`, its quality and its features."""
    strange = novelty.strangeness(run.weights[model]["novelty"], embeddings) > 1
    each = (
        [doubt, *quality.warnings(measured, run.record["quality"]), "unlike the training images" if odd else ""]
        for doubt, measured, odd in zip(framing, measures, strange, strict=True)
    )
    return ["; ".join(filter(None, doubts)) for doubts in each]


class RunScorer:
    def __init__(self, run: RunFolder) -> None:
        devices.start(join=False)
        self._run, self._framing = run, run.framing
        self._models = {scale: build_model(run.config, scale) for scale in {part.scale for part in run.traits}}
        branches = DiffusionModel.WEIGHTS
        self._weights = [devices.place({name: part.weights[FINAL][name] for name in branches}) for part in run.traits]
        self._backbones = place_weights({key: run.weights[key] for key in backbones(run.config) if key in run.weights})
        self._extract = devices.replicating(functools.partial(extract, run.config))

    def predict(self, photos: Photo | Iterable[Photo], panel_size: float | None = None) -> Iterator[Prediction]:
        """Every batch has one shape, so that a photo's score is the same in any company."""
        if panel_size is not None:
            self._check(panel_size)
        size, named = self._batch_size(), _named(photos)
        with ThreadPoolExecutor(workers()) as pool, Progress("Scoring", len(named), "photo") as progress:
            groups = (named[start : start + size] for start in range(0, len(named), size))
            loading = ([(name, pool.submit(self._load, photo)) for name, photo in group] for group in groups)
            # Pairing each group with the next starts that one's decoding before this one is scored.
            for group, _ in itertools.pairwise(itertools.chain(loading, [[]])):
                yield from self._score(
                    [name for name, _ in group], [job.result() for _, job in group], size, panel_size
                )
                progress.advance(len(group))

    def predict_content(self, name: str, content: bytes) -> tuple[np.ndarray | None, list[Prediction]]:
        """For a file that is in memory: the pixels that the network saw, if any, and each trait's prediction."""
        loaded = self._load(content)
        pixels = loaded.pixels if isinstance(loaded, Framed) else None
        return pixels, [*self._score([name], [loaded], self._batch_size(), None)]

    def _batch_size(self) -> int:
        # Two photos keep a CPU as busy in a frozen transformer as more do, and one alone then waits for less padding.
        return 2 * jax.device_count() if self._backbones and devices.on_cpu() else devices.inference_batch()

    def _check(self, panel_size: float) -> None:
        if not panel_size >= 1:
            raise FbpError(f"A panel's size must be 1 or more, or inf, not {panel_size}.")
        if "panel_size" not in self._run.weights[FINAL]["readout"]:
            raise FbpError(
                "This run's intervals cannot be for another panel's size. Train a new run with --method panel."
            )
        if any(part.record["kind"] == "means" for part in self._run.traits):
            raise FbpError("This run learned from means, so it does not know how single votes vary.")

    def _load(self, photo: Photo | bytes) -> Framed | FbpError:
        try:
            return frame(open_photo(photo), self._run.config.data.image_size, self._framing)
        except FbpError as error:
            return error

    def _score(
        self, names: list[str], loaded: list[Framed | FbpError], size: int, panel_size: float | None
    ) -> Iterator[Prediction]:
        side = self._run.config.data.image_size
        images = np.zeros((size, side, side, 3), np.uint8)
        for row, photo in enumerate(loaded):
            if isinstance(photo, Framed):
                images[row] = photo.pixels
        batch = {"image": devices.place(images, 0)}
        if self._backbones:
            batch["features"] = jax.device_put(self._extract(self._backbones, batch["image"]), devices.sharding(0))
        framing = [photo.warning if isinstance(photo, Framed) else "" for photo in loaded]
        each, doubts = [], None
        for part, weights in zip(self._run.traits, self._weights, strict=True):
            model = self._models[part.scale]
            prior, samples = jax.device_get(model.predict_batch(weights, batch))
            measures = (quality.measure(image) for image in images[: len(names)])
            doubts = doubts or warnings(part, FINAL, framing, np.array([*measures]), prior.embedding[: len(names)])
            outputs = model.readout.read(part.weights[FINAL]["readout"], prior, samples, panel_size)
            each.append(from_outputs(names, outputs, part.scale, doubts, part.trait))
        for photo, of_traits in zip(loaded, zip(*each, strict=True), strict=True):
            for made in of_traits:
                yield made if isinstance(photo, Framed) else Prediction(made.file, error=str(photo), trait=made.trait)


def _named(photos: Photo | Iterable[Photo]) -> list[tuple[str, Photo]]:
    """Each photo with its name. Folders are opened, and a picture in memory is named by its place."""
    stack = isinstance(photos, np.ndarray) and (photos.ndim == 4 or photos.dtype.kind in "UO")
    given = [photos] if isinstance(photos, Photo) and not stack else photos
    found: list[tuple[str, Photo]] = []
    for place, photo in enumerate(given):  # type: ignore[arg-type]
        if isinstance(photo, str | Path):
            found += [(path, path) for path in find_photos([photo])]
        else:
            found.append((f"<photo {place}>", photo))
    return found
