"""A run's folder, read. Nothing in it is code, and nothing in it points to where it lies."""

import functools
import io
import json
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Dataset, Scale
from fbp_jax.core.errors import FbpError
from fbp_jax.core.predictions import Prediction
from fbp_jax.data.splits import Split, units
from fbp_jax.settings.resolve import from_stored

if TYPE_CHECKING:
    from fbp_jax.data.images.framing import Framing
    from fbp_jax.runs.scoring import Photo, Predictor

FORMAT = 3

_REMADE = ("dataset.npz", "thinned.npz", "hashes.npz", "outputs.npz", "metrics.json")  # without training

T = TypeVar("T")


class Run:
    """A trained model with its record. Get one from `fbp_jax.train` or `fbp_jax.load`."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser().absolute()
        if not (self.folder / "run.json").is_file():
            raise FbpError(f"{folder} is not a run's folder: it has no run.json.")
        try:
            self.record: dict[str, Any] = json.loads((self.folder / "run.json").read_bytes())
            if self.record["format"] > FORMAT:
                raise FbpError(f"{folder} has format {self.record['format']}, from a later fbp-jax. Upgrade.")
            self.config: ConfigDict = from_stored(self.record["config"])
            self.scale = Scale(tuple(self.record["classes"]), tuple(self.record["values"]))
        except (ValueError, KeyError, TypeError) as error:
            raise FbpError(f"{self.folder / 'run.json'} is damaged, or is another program's ({error!r}).") from None

    @property
    def finished(self) -> bool:
        return self.record["finished"]

    def predict(self, photos: "Photo | Iterable[Photo]") -> list[Prediction]:
        """Score photos: paths of files or folders, PIL images, or arrays ([H, W, 3], or a stack of them).

        There is one prediction for each photo, in order. One that cannot be read has an `error`.
        """
        return list(self.predictor.predict(photos))

    @functools.cached_property
    def predictor(self) -> "Predictor":
        from fbp_jax.runs.scoring import Predictor

        return Predictor(self)

    @property
    def metrics(self) -> dict[str, Any]:
        """The contents of `metrics.json`."""
        return self._read("metrics.json", lambda path: json.loads(path.read_bytes()))

    @functools.cached_property
    def dataset(self) -> Dataset:
        """All the ratings that the run was given. Their images need not be there."""
        return self._read("dataset.npz", Dataset.load)

    @functools.cached_property
    def training_dataset(self) -> Dataset:
        """The same rows with the votes that training saw: fewer, if `data.votes_per_image` was set."""
        return self._read("thinned.npz", Dataset.load) if self.config.data.votes_per_image else self.dataset

    @functools.cached_property
    def splits(self) -> dict[str, Split]:
        """Each model's rows: "final", after "fold1", "fold2", ... if the run was cross-validated."""
        arrays = self.arrays("split")
        names = dict.fromkeys(key.partition(".")[0] for key in arrays)
        return {name: Split(*(arrays[f"{name}.{part}"] for part in ("train", "val", "test"))) for name in names}

    @functools.cached_property
    def units(self) -> np.ndarray:
        """[N] one number for the images that are held out together. Formats 1 and 2 knew subjects alone."""
        if self.record["format"] < 3:
            return units(len(self.dataset), subjects=self.dataset.subjects)
        return self.arrays("units")["unit"]

    @property
    def framing(self) -> "Framing":
        from fbp_jax.data.images.framing import Framing

        stored = self.record["framing"]
        before_format_3 = {"closest": 1.3 * stored["face_size"], "cropped": self.config.data.frame_faces, "pads": True}
        return Framing(**before_format_3 | stored)

    @functools.cached_property
    def weights(self) -> dict[str, Any]:
        """Each model's arrays under its name, and the frozen `backbone` and `second_backbone` if it has them."""
        from fbp_jax.engine import checkpoints

        try:
            return checkpoints.restore(self.folder / "checkpoint")
        except FbpError as error:
            raise FbpError(f"{error}\nRestore it from a copy, or delete it and run `fbp train` again.") from error

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        """`outputs` (for the held-out `rows`), `out_of_fold` (for the known `rows`), `split`, `units` or `hashes`."""
        return self._read(f"{name}.npz", lambda path: dict(np.load(io.BytesIO(path.read_bytes()))))

    def curves(self) -> list[dict[str, Any]]:
        """The records of `metrics.jsonl`."""
        return self._read("metrics.jsonl", lambda path: [*map(json.loads, path.read_bytes().splitlines())])

    def _read(self, name: str, reader: Callable[[Path], T]) -> T:
        try:
            return reader(self.folder / name)
        except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile, zlib.error) as error:
            cure = "run the `fbp train` command again" if name in _REMADE else "train again in another folder"
            raise FbpError(f"{self.folder / name} is missing or damaged. Restore it from a copy, or {cure}.") from error


def load(folder: str | Path) -> Run:
    """Open a finished run. It needs neither its training data nor a network to predict."""
    run = Run(folder)
    if not run.finished:
        raise FbpError(f"The run in {folder} has not finished. Run its `fbp train` command again to go on.")
    return run
