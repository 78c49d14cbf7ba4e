"""Read a dataset, check every image, and decode it once into the cache."""

import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Dataset
from fbp_jax.core.errors import FbpError, listing
from fbp_jax.core.progress import Progress, working
from fbp_jax.core.storage import cached, digest, write_arrays, write_json
from fbp_jax.data.images import copies
from fbp_jax.data.images.framing import Framing, frame, learn_framing
from fbp_jax.data.images.photos import open_photo
from fbp_jax.data.ratings.known.catalogue import locate
from fbp_jax.data.ratings.read import read_dataset
from fbp_jax.data.splits import count_linked, equal_pairs, units
from fbp_jax.settings.reading import ReadOptions

_VERSION = 2  # Part of the cache's key: raise it when the same files would give other pixels.


@dataclass(frozen=True)
class Prepared:
    """A dataset whose images are all readable, with their pixels."""

    dataset: Dataset
    size: int
    framing: Framing  # how faces sit in these images; photos to be scored are framed alike
    file_hashes: np.ndarray  # [N] of the files' bytes
    pixel_hashes: np.ndarray  # [N] of the prepared pixels: equal for identical images
    perceptual_hashes: np.ndarray  # [N, bytes] for finding their near copies in other data
    copy_pairs: np.ndarray  # [n, 2] rows that show the same picture
    warnings: np.ndarray  # [N] str: why an image's framing is in doubt, or ""
    _folder: Path
    _record_of_row: np.ndarray

    @functools.cached_property
    def _records(self) -> Sequence[Mapping[str, np.ndarray]]:
        from fbp_jax.data.images.store import open_records

        return open_records(self._folder)

    def pixels(self, rows: np.ndarray) -> np.ndarray:
        """uint8 [*rows.shape, size, size, 3]."""
        out = np.empty((rows.size, self.size, self.size, 3), np.uint8)
        for place, record in enumerate(self._record_of_row[rows.ravel()].tolist()):
            out[place] = self._records[record]["image"]
        return out.reshape(*rows.shape, *out.shape[1:])

    def copies_among(self, perceptual_hashes: np.ndarray) -> np.ndarray:
        """The rows that are near copies of the pictures with these hashes."""
        thumbnails = _thumbnails(self._folder, self._record_of_row)
        return copies.find_copies(thumbnails, perceptual_hashes, same_set=False)[:, 0]

    @functools.cached_property
    def fingerprint(self) -> dict[str, str]:
        """What the data holds, aspect by aspect. Moving or touching its files changes nothing."""
        data = self.dataset
        splits = [data.split, data.subjects, *data.official.values()]
        return {
            "images": digest(self.file_hashes.tolist()),
            "classes": digest(data.scale.names, data.scale.values),
            "ratings": digest(data.votes.tolist(), data.scores.round(6).tolist()),
            "split or subjects": digest([column.tolist() for column in splits if column is not None]),
        }


def read(config: ConfigDict) -> Dataset:
    """The ratings that the config points to. No image is opened."""
    if not config.data.path and config.data.name == "demo":
        from fbp_jax.data.demo import demo_dataset

        return demo_dataset()
    if not config.data.path and not config.data.name:
        raise FbpError(f"The config {config.name!r} has no dataset of its own. Give one with --data PATH.")
    path = Path(config.data.path) if config.data.path else locate(config.data.name)
    return read_dataset(path, ReadOptions(**config.data.read))


def prepare(dataset: Dataset, config: ConfigDict, framing: Framing | None = None) -> Prepared:
    """Decode the images, unless the cache has them. `framing` is a run's rule; by default one is learned."""
    size, paths = config.data.image_size, dataset.paths.tolist()
    stamps = [_stamp(path) for path in paths]
    if not any(stamps):
        raise FbpError(f"None of the {len(paths):,} images is there:\n{listing(paths, 3)}")
    if not all(stamps) and not config.data.read.skip_missing:  # No cache is built that could never be used.
        with ThreadPoolExecutor(workers()) as pool:
            raise _unusable(dataset, np.array(list(pool.map(_fault, paths)), dtype=object))
    files = digest(_VERSION, paths, stamps)
    if framing is None:
        crop = config.data.frame_faces
        found = cached(
            "framing", digest(files, crop), lambda f: write_json(f / "rule.json", vars(learn_framing(paths, crop)))
        )
        framing = Framing(**json.loads((found / "rule.json").read_bytes()))
    rule = framing if framing.cropped else None
    folder = cached("images", digest(files, size, rule and vars(rule)), lambda f: _decode(f, paths, size, rule))
    checks = json.loads((folder / "checks.json").read_bytes())
    file_hashes, pixel_hashes, errors, warnings = np.array(checks, dtype=object).T

    bad = np.flatnonzero(errors != "")
    notes = []
    if len(bad):
        if not config.data.read.skip_missing or len(bad) == len(dataset):
            raise _unusable(dataset, errors)
        notes.append(f"Left out {len(bad):,} missing or unreadable images:\n{_by_file(dataset, errors)}")
    if len(odd := np.flatnonzero(warnings != "")):
        doubts = _by_file(dataset, warnings, 5)
        notes.append(f"{len(odd):,} images are used, though framing their face was in doubt:\n{doubts}")
    good = np.flatnonzero(errors == "")
    file_hashes, pixel_hashes = file_hashes[good].astype("U16"), pixel_hashes[good].astype("U16")
    perceptual_hashes, pairs = _near_copies(folder, good, file_hashes)
    pairs = np.concatenate([pairs, equal_pairs(pixel_hashes)])
    if count := count_linked(unit := units(len(good), pairs)):
        names = dataset.files[good]
        examples = (f"{names[row]} and {names[first]}" for row, first in enumerate(unit) if row != first)
        notes.append(f"{count:,} images are copies or near copies, and are held out together:\n{listing(examples, 5)}")
    kept = dataclasses.replace(dataset.take(good), notes=(*dataset.notes, *notes))
    return Prepared(
        kept, size, framing, file_hashes, pixel_hashes, perceptual_hashes, pairs, warnings[good], folder, good
    )


def _thumbnails(folder: Path, records: np.ndarray) -> Iterator[np.ndarray]:
    stored = np.memmap(folder / "thumbnails", np.uint8, "r").reshape(-1, copies.SIDE, copies.SIDE)
    return (np.array(stored[record]) for record in records)


def _near_copies(images: Path, records: np.ndarray, file_hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """These records' perceptual hashes, and the pairs of them that are copies."""

    def search(folder: Path) -> None:
        hashes = np.stack([copies.perceptual_hash(thumbnail) for thumbnail in _thumbnails(images, records)])
        with working(f"Looking for near copies among {len(hashes):,} images"):
            pairs = copies.find_copies(_thumbnails(images, records), hashes, same_set=True)
        write_arrays(folder / "found.npz", {"hashes": hashes, "pairs": pairs})

    with np.load(cached("copies", digest(_VERSION, file_hashes.tolist()), search) / "found.npz") as found:
        return found["hashes"], found["pairs"]


def _by_file(dataset: Dataset, remarks: np.ndarray, most: int = 50) -> str:
    return listing((f"{file}: {remark}" for file, remark in zip(dataset.files, remarks, strict=True) if remark), most)


def _unusable(dataset: Dataset, errors: np.ndarray) -> FbpError:
    return FbpError(
        f"{(errors != '').sum():,} of {len(dataset):,} images are missing or unreadable:\n{_by_file(dataset, errors)}\n"
        "Put them right, or go on without them with --skip-missing."
    )


def _fault(path: str) -> str:
    try:
        open_photo(path)
    except FbpError as error:
        return str(error)
    return ""


def _stamp(path: str) -> tuple[int, ...]:
    """What changes when a file does, even if a copy kept its modification time. Empty if it is missing."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_hash(path: str) -> str:
    return _hash(Path(path).read_bytes())


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _decode(folder: Path, paths: list[str], size: int, rule: Framing | None) -> None:
    from fbp_jax.data.images.store import write_records

    checks = [("", "", "", "")] * len(paths)

    def load(row: int) -> tuple[np.ndarray, np.ndarray]:
        try:
            photo = open_photo(paths[row])
            framed = frame(photo, size, rule)
        except FbpError as error:
            checks[row] = ("", "", str(error), "")
            return np.zeros((size, size, 3), np.uint8), np.zeros((copies.SIDE, copies.SIDE), np.uint8)
        checks[row] = (file_hash(paths[row]), _hash(framed.pixels.tobytes()), "", framed.warning)
        return framed.pixels, copies.thumbnail(photo)

    with (
        ThreadPoolExecutor(workers()) as pool,
        Progress("Preparing images", len(paths), "image") as progress,
        (folder / "thumbnails").open("wb") as thumbnails,
    ):

        def pixels(rows: range) -> Iterator[np.ndarray]:
            for row, (image, thumbnail) in zip(rows, pool.map(load, rows), strict=True):
                os.pwrite(thumbnails.fileno(), thumbnail.tobytes(), row * thumbnail.nbytes)
                progress.advance(1)
                yield image

        write_records(folder, len(paths), size, pixels)
    write_json(folder / "checks.json", checks)


def workers() -> int:
    """Threads for decoding. Past a handful they only queue for Python's lock."""
    return min(os.cpu_count() or 1, 8)
