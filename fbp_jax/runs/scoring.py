"""Scoring new photos with a run."""

import dataclasses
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
from fbp_jax.runs.folder import RunFolder
from fbp_jax.settings.config import backbones


class RunScorer:
    def __init__(self, run: RunFolder) -> None:
        devices.start(join=False)
        self._run, self._stored = run, run.weights[FINAL]
        self._framing = run.framing
        self._model = build_model(run.config, run.scale)
        self._weights = devices.place({name: self._stored[name] for name in self._model.WEIGHTS})
        self._backbones = place_weights({key: run.weights[key] for key in backbones(run.config) if key in run.weights})
        self._extract = devices.replicating(functools.partial(extract, run.config))

    def predict(self, photos: Photo | Iterable[Photo]) -> Iterator[Prediction]:
        """Every batch has one shape, so that a photo's score is the same in any company."""
        # Two photos keep a CPU as busy in a frozen transformer as more do, and one alone then waits for less padding.
        size = 2 * jax.device_count() if self._backbones and devices.on_cpu() else devices.inference_batch()
        named = _named(photos)
        with ThreadPoolExecutor(workers()) as pool, Progress("Scoring", len(named), "photo") as progress:
            groups = (named[start : start + size] for start in range(0, len(named), size))
            loading = ([(name, pool.submit(self._load, photo)) for name, photo in group] for group in groups)
            # Pairing each group with the next starts that one's decoding before this one is scored.
            for group, _ in itertools.pairwise(itertools.chain(loading, [[]])):
                yield from self._score([name for name, _ in group], [job.result() for _, job in group], size)
                progress.advance(len(group))

    def _load(self, photo: Photo) -> Framed | FbpError:
        try:
            return frame(open_photo(photo), self._run.config.data.image_size, self._framing)
        except FbpError as error:
            return error

    def _score(self, names: list[str], loaded: list[Framed | FbpError], size: int) -> Iterator[Prediction]:
        side = self._run.config.data.image_size
        images = np.zeros((size, side, side, 3), np.uint8)
        for row, photo in enumerate(loaded):
            if isinstance(photo, Framed):
                images[row] = photo.pixels
        batch = {"image": devices.place(images, 0)}
        if self._backbones:
            batch["features"] = jax.device_put(self._extract(self._backbones, batch["image"]), devices.sharding(0))
        prior, samples = jax.device_get(self._model.predict_batch(self._weights, batch))
        outputs = self._model.readout.read(self._stored["readout"], prior, samples)
        strange = novelty.strangeness(self._stored["novelty"], prior.embedding) > 1
        for made, photo, odd in zip(from_outputs(names, outputs, self._run.scale), loaded, strange, strict=False):
            if isinstance(photo, FbpError):
                yield Prediction(made.file, error=str(photo))
            else:
                flaws = quality.warnings(photo.pixels, self._run.record["quality"])
                doubts = [photo.warning, *flaws, "unlike the training images" if odd else ""]
                yield dataclasses.replace(made, warning="; ".join(filter(None, doubts)))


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
