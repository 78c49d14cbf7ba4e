"""Scoring new photos with a run."""

import functools
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np

from fbp_jax.core.errors import FbpError
from fbp_jax.core.predictions import Photo, Prediction, from_outputs
from fbp_jax.core.progress import Progress
from fbp_jax.data.feature_file import checked, read_features
from fbp_jax.data.given_features import check_width, rescale
from fbp_jax.data.images import quality
from fbp_jax.data.images.framing import Framed, frame
from fbp_jax.data.images.photos import find_photos, open_photo
from fbp_jax.data.prepare import workers
from fbp_jax.data.splits import FINAL
from fbp_jax.engine import devices
from fbp_jax.engine.features import extract, place_weights
from fbp_jax.engine.feed import Batch
from fbp_jax.engine.optimizers import Tree
from fbp_jax.maths import novelty
from fbp_jax.model import build_model
from fbp_jax.parts.diffusion_model import DiffusionModel
from fbp_jax.runs.folder import RunFolder
from fbp_jax.settings.config import backbones, reads_photos

Loaded = Framed | FbpError

_ROWS = 64  # of features, in a device's batch
_SOUND = np.full(len(quality.MEASURES), np.inf)  # where there are no pixels, measures that bring no warning
_NO_PHOTOS = (
    "This run was trained on a file of features, so it cannot read photos. "
    "Make their features with the same model, and score those: fbp predict RUN FILE.npz"
)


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
        self._frozen = self._models[run.traits[0].scale].prior.input == "features"
        self._extract = devices.replicating(functools.partial(extract, run.config))

    # The weights are restored on first use, which is while the first photos are being decoded.
    @functools.cached_property
    def _weights(self) -> list[Tree]:
        branches = DiffusionModel.WEIGHTS
        return [devices.place({name: part.weights[FINAL][name] for name in branches}) for part in self._run.traits]

    @functools.cached_property
    def _backbones(self) -> Tree:
        return place_weights({key: self._run.weights[key] for key in backbones(self._run.config)})

    def predict(self, photos: Photo | Iterable[Photo], panel_size: float | None = None) -> Iterator[Prediction]:
        self._check(panel_size)
        for names, loaded in self._groups("Scoring", photos):
            yield from self._score(names, loaded, panel_size)

    def predict_content(self, name: str, content: bytes) -> tuple[np.ndarray | None, list[Prediction]]:
        if not reads_photos(self._run.config):
            return None, [Prediction(name, error=_NO_PHOTOS, trait=part.trait) for part in self._run.traits]
        loaded = self._load(content)
        pixels = loaded.pixels if isinstance(loaded, Framed) else None
        return pixels, [*self._score([name], [loaded], None)]

    def predict_features(
        self, features: str | Path | np.ndarray, panel_size: float | None = None
    ) -> Iterator[Prediction]:
        self._check(panel_size)
        if isinstance(features, str | Path):
            names, values, _ = read_features(features)
        else:
            names = [f"<row {row}>" for row in range(len(np.atleast_2d(features)))]
            values = checked(np.atleast_2d(features), names, "The array of features")
        values, size = self._as_in_training(values), _ROWS * jax.device_count()
        for start in range(0, len(names), size):
            own = names[start : start + size]
            batch = {"features": devices.place(np.pad(values[start : start + size], ((0, size - len(own)), (0, 0))), 0)}
            yield from itertools.chain(
                *self._read(own, batch, [""] * len(own), np.tile(_SOUND, (len(own), 1)), panel_size)
            )

    def features(self, photos: Photo | Iterable[Photo]) -> Iterator[tuple[str, np.ndarray | FbpError]]:
        """A fine-tuned prior gives what its last layer reads."""
        model = self._models[self._run.traits[0].scale]
        for names, loaded in self._groups("Features", photos):
            batch = self._batch(loaded)
            if not self._frozen:
                batch["features"] = model.predict_prior_batch(self._weights[0]["prior"], batch["image"]).embedding
            for name, photo, row in zip(names, loaded, np.asarray(batch["features"]), strict=False):
                yield name, row if isinstance(photo, Framed) else photo

    def _as_in_training(self, values: np.ndarray) -> np.ndarray:
        config = self._run.config
        if not reads_photos(config):
            return rescale(self._run.weights["backbone"], values)
        if not self._frozen or any("image" in model.encoder_inputs for model in self._models.values()):
            raise FbpError("This run has a network that reads the photo itself, so features are not enough for it.")
        image = jax.ShapeDtypeStruct((1, config.data.image_size, config.data.image_size, 3), np.uint8)
        check_width(values, jax.eval_shape(functools.partial(extract, config), self._backbones, image).shape[1])
        return values.astype(np.float32)

    def _groups(self, title: str, photos: Photo | Iterable[Photo]) -> Iterator[tuple[list[str], list[Loaded]]]:
        """A batch's worth of photos at a time, with their names."""
        if not reads_photos(self._run.config):
            raise FbpError(_NO_PHOTOS)
        size, named = self._batch_size(), _named(photos)
        with ThreadPoolExecutor(workers()) as pool, Progress(title, len(named), "photo") as progress:
            jobs = (pool.submit(self._load, photo) for _, photo in named)
            ahead = deque(itertools.islice(jobs, size + 2 * workers()))  # enough to keep every thread decoding
            _ = self._weights
            for start in range(0, len(named), size):
                names = [name for name, _ in named[start : start + size]]
                ahead.extend(itertools.islice(jobs, size))
                yield names, [ahead.popleft().result() for _ in names]
                progress.advance(len(names))

    def _batch_size(self) -> int:
        # Two photos keep a CPU as busy in a frozen transformer as more do, and one alone then waits for less padding.
        heavy = self._frozen and not self._run.config.prior.teacher
        return 2 * jax.device_count() if heavy and devices.on_cpu() else devices.inference_batch()

    def _check(self, panel_size: float | None) -> None:
        if panel_size is None:
            return
        if not panel_size >= 1:
            raise FbpError(f"A panel's size must be 1 or more, or inf, not {panel_size}.")
        if "panel_size" not in self._run.weights[FINAL]["readout"]:
            raise FbpError(
                "This run's intervals cannot be for another panel's size. Train a new run with --method panel."
            )
        if any(part.record["kind"] == "means" for part in self._run.traits):
            raise FbpError("This run learned from means, so it does not know how single votes vary.")

    def _load(self, photo: Photo | bytes) -> Loaded:
        try:
            return frame(open_photo(photo), self._run.config.data.image_size, self._framing)
        except FbpError as error:
            return error

    def _batch(self, loaded: list[Loaded]) -> Batch:
        """Every batch has one shape, so that a photo's score is the same in any company."""
        side = self._run.config.data.image_size
        images = np.zeros((self._batch_size(), side, side, 3), np.uint8)
        for row, photo in enumerate(loaded):
            if isinstance(photo, Framed):
                images[row] = photo.pixels
        batch = {"image": devices.place(images, 0)}
        if self._frozen:
            batch["features"] = jax.device_put(self._extract(self._backbones, batch["image"]), devices.sharding(0))
        return batch

    def _score(self, names: list[str], loaded: list[Loaded], panel_size: float | None) -> Iterator[Prediction]:
        batch = self._batch(loaded)
        framing = [photo.warning if isinstance(photo, Framed) else "" for photo in loaded]
        measures = np.array([quality.measure(each.pixels) if isinstance(each, Framed) else _SOUND for each in loaded])
        for photo, of_traits in zip(loaded, self._read(names, batch, framing, measures, panel_size), strict=True):
            for made in of_traits:
                yield made if isinstance(photo, Framed) else Prediction(made.file, error=str(photo), trait=made.trait)

    def _read(
        self, names: list[str], batch: Batch, framing: list[str], measures: np.ndarray, panel_size: float | None
    ) -> Iterator[tuple[Prediction, ...]]:
        """For each name, every trait's prediction."""
        each, doubts = [], None
        for part, weights in zip(self._run.traits, self._weights, strict=True):
            model = self._models[part.scale]
            prior, samples = jax.device_get(model.predict_batch(weights, batch))
            doubts = doubts or warnings(part, FINAL, framing, measures, prior.embedding[: len(names)])
            outputs = model.readout.read(part.weights[FINAL]["readout"], prior, samples, panel_size)
            each.append(from_outputs(names, outputs, part.scale, doubts, part.trait))
        return zip(*each, strict=True)


def _named(photos: Photo | Iterable[Photo]) -> list[tuple[str, Photo]]:
    """Each photo with its name. Folders are opened, and a picture in memory is named by its place."""
    stack = isinstance(photos, np.ndarray) and (photos.ndim == 4 or photos.dtype.kind in "UO")
    given = [photos] if isinstance(photos, Photo.__value__) and not stack else photos
    found: list[tuple[str, Photo]] = []
    for place, photo in enumerate(given):  # type: ignore[arg-type]
        if isinstance(photo, str | Path):
            found += [(path, path) for path in find_photos([photo])]
        else:
            found.append((f"<photo {place}>", photo))
    return found
