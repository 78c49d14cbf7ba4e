"""A run's folder, read. Nothing in it is code, and nothing in it points to where it lies."""

import functools
import io
import json
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Dataset, Scale
from fbp_jax.core.errors import FbpError
from fbp_jax.core.outputs import HeldOut
from fbp_jax.data.images.framing import Framing
from fbp_jax.data.splits import Split, units
from fbp_jax.runs.migrations import FORMAT, upgrade_record, upgrade_weights
from fbp_jax.settings.config import backbones
from fbp_jax.settings.resolve import from_stored

_REMADE = ("dataset.npz", "thinned.npz", "hashes.npz", "outputs.npz", "metrics.json")  # without training


class RunFolder:
    """What is about the ratings, such as `dataset`, is one trait's. A run of several gives those through `traits`."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self.files = self.folder  # where this trait's arrays are
        self._whole: RunFolder | None = None
        if not (self.folder / "run.json").is_file():
            raise FbpError(f"{folder} is not a run's folder: it has no run.json.")
        try:
            stored = json.loads((self.folder / "run.json").read_bytes())
            if stored["format"] > FORMAT:
                raise FbpError(f"{folder} has format {stored['format']}, from a later fbp-jax. Upgrade.")
            upgraded = upgrade_record(stored)
            self.config: ConfigDict = from_stored(upgraded["config"])
            self.record: dict[str, Any] = upgraded | {"config": self.config.to_dict()}
            self.scale = Scale(tuple(self.record["classes"]), tuple(self.record["values"]))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise FbpError(f"{self.folder / 'run.json'} is damaged, or is another program's ({error!r}).") from None

    @property
    def finished(self) -> bool:
        return self.record["finished"]

    @property
    def exported(self) -> bool:
        """Whether it is a model alone, as `fbp export` writes it."""
        return self.record.get("exported", False)

    def require_ratings(self) -> None:
        if self.exported:
            raise FbpError(
                f"{self.folder} is an exported model, which only scores photos. It has no votes or results, "
                "so use the run that it was exported from."
            )

    @property
    def trait(self) -> str:
        """Its name, if this is one of several."""
        return self.record["trait"] if self._whole else ""

    @functools.cached_property
    def traits(self) -> list[Self]:
        """A run of each trait alone."""
        found = []
        for number, about in enumerate(self.record.get("traits", ()), 1):
            part = object.__new__(type(self))
            part.folder, part.files, part._whole = self.folder, self.folder / "traits" / str(number), self
            part.record = {key: value for key, value in (self.record | about).items() if key != "traits"}
            part.config, part.scale = self.config, Scale(tuple(about["classes"]), tuple(about["values"]))
            found.append(part)
        return found or [self]

    @property
    def metrics(self) -> dict[str, Any]:
        """The contents of `metrics.json`."""
        found = self._read("metrics.json", lambda path: json.loads(path.read_bytes()))
        return found["traits"][self.trait] if self._whole else found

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
    def has_consensus(self) -> bool:
        return self.record["format"] >= 3 and self.config.prior.kind == "ridge"

    @property
    def framing(self) -> Framing:
        return Framing(**self.record["framing"])

    @functools.cached_property
    def held_out(self) -> HeldOut | None:
        """The outputs for the held-out images, if there are any."""
        arrays = self.arrays("outputs")
        if self.record["format"] < 3:
            arrays["unit"] = self.units[arrays["rows"]]
        return HeldOut(**arrays) if len(arrays["rows"]) else None

    @functools.cached_property
    def weights(self) -> dict[str, Any]:
        """Each model's arrays under its name, and the frozen `backbone` and `second_backbone` if it has them."""
        from flax.traverse_util import flatten_dict, unflatten_dict

        from fbp_jax.engine import checkpoints

        if self._whole:  # The checkpoint has the first trait's. Each trait stores the arrays in which it differs.
            first = flatten_dict(self._whole.weights, keep_empty_nodes=True, sep="/")
            return unflatten_dict(first | self.arrays("weights"), sep="/")
        try:
            stored = checkpoints.restore(self.folder / "checkpoint")
        except FbpError as error:
            raise FbpError(f"{error}\nRestore it from a copy, or delete it and run `fbp train` again.") from error
        return {
            name: tree if name in backbones(self.config) else upgrade_weights(tree) for name, tree in stored.items()
        }

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        """`outputs` (for the held-out `rows`), `out_of_fold` (for the known `rows`), `split`, `units` or `hashes`."""
        return self._read(f"{name}.npz", lambda path: dict(np.load(io.BytesIO(path.read_bytes()))))

    def curves(self) -> list[dict[str, Any]]:
        """The records of `metrics.jsonl`."""
        return self._read("metrics.jsonl", lambda path: [*map(json.loads, path.read_bytes().splitlines())])

    def _read[T](self, name: str, reader: Callable[[Path], T]) -> T:
        if name != "weights.npz":
            self.require_ratings()
        path = (self.files if name.endswith(".npz") else self.folder) / name
        if "traits" in self.record and name.endswith(".npz") and name != "split.npz":
            raise FbpError("This run has several traits. Each of `run.traits` has its own ratings and outputs.")
        try:
            return reader(path)
        except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile, zlib.error) as error:
            cure = "run the `fbp train` command again" if name in _REMADE else "train again in another folder"
            raise FbpError(f"{path} is missing or damaged. Restore it from a copy, or {cure}.") from error
