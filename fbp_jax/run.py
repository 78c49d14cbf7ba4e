"""A run's folder, read. Nothing in it is code, and nothing in it points to where it lies."""

import functools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from ml_collections import ConfigDict

from fbp_jax.data.dataset import Dataset, Scale
from fbp_jax.data.splits import Split
from fbp_jax.errors import FbpError
from fbp_jax.predictions import Prediction
from fbp_jax.settings.resolve import from_stored

if TYPE_CHECKING:
    from fbp_jax.predict import Photo, Predictor

FORMAT = 2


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
        from fbp_jax.predict import Predictor

        return Predictor(self)

    @property
    def metrics(self) -> dict[str, Any]:
        """The contents of `metrics.json`."""
        return json.loads((self.folder / "metrics.json").read_bytes())

    @functools.cached_property
    def dataset(self) -> Dataset:
        """All the ratings that the run was given. Their images need not be there."""
        return Dataset.load(self.folder / "dataset.npz")

    @functools.cached_property
    def training_dataset(self) -> Dataset:
        """The same rows with the votes that training saw: fewer, if `data.votes_per_image` was set."""
        return Dataset.load(self.folder / "thinned.npz") if self.config.data.votes_per_image else self.dataset

    @functools.cached_property
    def splits(self) -> dict[str, Split]:
        """Each model's rows: "final", after "fold1", "fold2", ... if the run was cross-validated."""
        arrays = self.arrays("split")
        names = dict.fromkeys(key.partition(".")[0] for key in arrays)
        return {name: Split(*(arrays[f"{name}.{part}"] for part in ("train", "val", "test"))) for name in names}

    @functools.cached_property
    def weights(self) -> dict[str, Any]:
        """Each model's arrays under its name, and the frozen `backbone` and `second_backbone` if it has them."""
        from fbp_jax import checkpoints

        return checkpoints.restore(self.folder / "checkpoint")

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        """`outputs` (for the held-out `rows`), `out_of_fold` (for the known `rows`), `split` or `hashes`."""
        with np.load(self.folder / f"{name}.npz") as stored:
            return dict(stored)

    def curves(self) -> list[dict[str, Any]]:
        """The records of `metrics.jsonl`."""
        return [json.loads(line) for line in (self.folder / "metrics.jsonl").read_bytes().splitlines()]


def load(folder: str | Path) -> Run:
    """Open a finished run. It needs neither its training data nor a network to predict."""
    run = Run(folder)
    if not run.finished:
        raise FbpError(f"The run in {folder} has not finished. Run its `fbp train` command again to go on.")
    return run
