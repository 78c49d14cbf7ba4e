"""Check every image of a dataset, once, and give its pixels."""

import dataclasses
import functools
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Dataset
from fbp_jax.core.errors import FbpError, listing
from fbp_jax.core.progress import Progress, working
from fbp_jax.core.storage import cached, digest, write_arrays, write_json
from fbp_jax.data.feature_file import EMBEDDING_WIDTH
from fbp_jax.data.given_features import match_features
from fbp_jax.data.images import copies, quality
from fbp_jax.data.images.framing import Framing, frame, learn_framing
from fbp_jax.data.images.photos import open_photo
from fbp_jax.data.splits import count_linked, equal_pairs, units
from fbp_jax.settings.config import flatten
from fbp_jax.settings.keys import trains_on_images

_VERSION = 3  # Part of the cache's key: raise it when the same files would give other pixels.
_BLOCK = 256  # images decoded ahead


@dataclass(frozen=True)
class Prepared:
    """A dataset whose images are all readable. Every array has a row for each image."""

    dataset: Dataset
    size: int
    framing: Framing  # how faces sit in these images; photos to be scored are framed alike
    file_hashes: np.ndarray  # of the files' bytes
    pixel_hashes: np.ndarray  # of the prepared pixels: equal for identical images
    perceptual_hashes: np.ndarray  # for finding their near copies in other data
    copy_of: np.ndarray  # one number for the images that show the same picture
    quality: np.ndarray  # what `quality.measure` gives
    warnings: np.ndarray  # why an image's framing is in doubt, or ""
    _record: np.ndarray
    _store: Path | None  # the decoded images, which are kept only if a network trains on them
    given: Callable[[np.ndarray], np.ndarray] | None = None  # from records to features, if a file stands for the images

    def given_features(self) -> np.ndarray:
        """[N, D] as the features file has them."""
        assert self.given is not None
        return self.given(self._record)

    @functools.cached_property
    def _records(self) -> Sequence[Mapping[str, np.ndarray]]:
        from fbp_jax.data.images.store import open_records

        assert self._store is not None
        return open_records(self._store)

    def pixels(self, rows: np.ndarray) -> np.ndarray:
        """uint8 [*rows.shape, size, size, 3]."""
        out = np.empty((rows.size, self.size, self.size, 3), np.uint8)
        for place, row in enumerate(rows.ravel().tolist()):
            out[place] = self._records[int(self._record[row])]["image"] if self._store else self._decoded(row)
        return out.reshape(*rows.shape, *out.shape[1:])

    def _decoded(self, row: int) -> np.ndarray:
        path = self.dataset.paths[row]
        try:
            pixels = frame(open_photo(path), self.size, self.framing if self.framing.cropped else None).pixels
            if _hash(pixels.tobytes()) == self.pixel_hashes[row]:
                return pixels
        except FbpError:
            pass
        raise FbpError(f"{path} has changed since it was checked. Run the command again.")

    def of_trait(self, dataset: Dataset, rows: np.ndarray) -> Self:
        """The same images, at these rows, with other ratings."""
        columns = {name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return dataclasses.replace(self, dataset=dataset, **columns)

    def units(self, *pairs: np.ndarray) -> np.ndarray:
        """One number for the images that are held out together: copies, a subject's photos, and any `pairs`."""
        return units(len(self.dataset), equal_pairs(self.copy_of), *pairs, subjects=self.dataset.subjects)

    def copies_among(self, perceptual_hashes: np.ndarray) -> np.ndarray:
        """The rows that are near copies of the pictures with these hashes."""
        if self.given:
            return np.zeros(0, int)
        thumbnails = (copies.thumbnail(open_photo(path)) for path in self.dataset.paths)
        return copies.find_copies(thumbnails, perceptual_hashes, same_set=False)[:, 0]

    @functools.cached_property
    def fingerprint(self) -> dict[str, str]:
        """What the data holds, aspect by aspect. Moving or touching its files changes nothing."""
        data = self.dataset
        splits = [data.split, data.subjects, *data.official.values()]
        return {
            "features" if self.given else "images": digest(self.file_hashes.tolist()),
            "classes": digest(data.scale.names, data.scale.values),
            "ratings": digest(data.votes.tolist(), data.scores.round(6).tolist()),
            "split or subjects": digest([column.tolist() for column in splits if column is not None]),
        }


def prepare(
    dataset: Dataset, config: ConfigDict, framing: Framing | None = None, *, keep_pixels: bool = True
) -> Prepared:
    """Check the images, unless the cache has the result. `framing` is a run's rule; by default one is learned."""
    if config.data.features:
        return _from_features(dataset, config)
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
    rule, keep = framing if framing.cropped else None, keep_pixels and trains_on_images(flatten(config))
    key = digest(files, size, rule and vars(rule))
    folder = cached("images" if keep else "checks", key, lambda f: _check(f, paths, size, rule, keep))
    file_hashes, pixel_hashes, errors, warnings = np.array(json.loads((folder / "checks.json").read_bytes()), object).T
    with np.load(folder / "found.npz") as stored:
        hashes, pairs, measures = stored["hashes"], stored["pairs"], stored["quality"]

    good, notes = np.flatnonzero(errors == ""), []
    if bad := len(dataset) - len(good):
        if not config.data.read.skip_missing or not len(good):
            raise _unusable(dataset, errors)
        notes.append(f"Left out {bad:,} missing or unreadable images:\n{_by_file(dataset, errors)}")
    if odd := (warnings != "").sum():
        notes.append(
            f"{odd:,} images are used, though framing their face was in doubt:\n{_by_file(dataset, warnings, 5)}"
        )
    file_hashes, pixel_hashes = file_hashes[good].astype("U16"), pixel_hashes[good].astype("U16")
    copy_of = units(len(good), pairs, equal_pairs(pixel_hashes))
    notes += _note_copies(dataset.files[good], copy_of)
    kept = dataclasses.replace(dataset.take(good) if bad else dataset, notes=(*dataset.notes, *notes))
    columns = (file_hashes, pixel_hashes, hashes, copy_of, measures[good], warnings[good], good)
    return Prepared(kept, size, framing, *columns, folder if keep else None)


def _from_features(dataset: Dataset, config: ConfigDict) -> Prepared:
    """No image is opened. A row's hash stands for its image's, so changed features are changed data."""
    dataset, given = match_features(dataset, config.data.features, skip_missing=config.data.read.skip_missing)
    count, width = given.values.shape
    tags = (b"" if width >= EMBEDDING_WIDTH else os.fsencode(os.path.basename(name)) for name in given.names)
    hashes = np.array([_hash(row.astype(float).tobytes() + tag) for row, tag in zip(given.values, tags, strict=True)])
    copy_of = units(count, equal_pairs(given.copy_of), equal_pairs(hashes))
    return Prepared(
        dataclasses.replace(dataset, notes=(*dataset.notes, *_note_copies(dataset.files, copy_of))),
        size=0,
        framing=Framing(faces=False, cropped=False),
        file_hashes=hashes,
        pixel_hashes=hashes,
        perceptual_hashes=np.zeros((count, 0), np.uint8),
        copy_of=copy_of,
        quality=np.zeros((count, len(quality.MEASURES))),
        warnings=np.full(count, "", object),
        _record=np.arange(count),
        _store=None,
        given=given.values.__getitem__,
    )


def _note_copies(names: np.ndarray, copy_of: np.ndarray) -> list[str]:
    examples = listing((f"{names[row]} and {names[first]}" for row, first in enumerate(copy_of) if row != first), 5)
    text = f"{count_linked(copy_of):,} images are copies or near copies, and are held out together:\n{examples}"
    return [text] if examples else []


def _check(folder: Path, paths: list[str], size: int, rule: Framing | None, keep: bool) -> None:
    """Decode each image, for its hashes, its quality and its copies. Its pixels are stored only if asked for."""
    checks, measures = [("", "", "", "")] * len(paths), np.zeros((len(paths), len(quality.MEASURES)))
    with (
        ThreadPoolExecutor(workers()) as pool,
        Progress("Preparing images", len(paths), "image") as progress,
        tempfile.TemporaryFile(dir=folder) as thumbnails,
    ):

        def load(row: int) -> np.ndarray:
            try:
                framed = frame(photo := open_photo(paths[row]), size, rule)
            except FbpError as error:
                checks[row] = ("", "", str(error), "")
                return np.zeros((size, size, 3), np.uint8)
            checks[row] = (file_hash(paths[row]), _hash(framed.pixels.tobytes()), "", framed.warning)
            measures[row] = quality.measure(framed.pixels)
            os.pwrite(thumbnails.fileno(), copies.thumbnail(photo).tobytes(), row * copies.SIDE**2)
            return framed.pixels

        def pixels(rows: range) -> Iterator[np.ndarray]:
            for start in range(0, len(rows), _BLOCK):
                for image in pool.map(load, rows[start : start + _BLOCK]):
                    progress.advance(1)
                    yield image

        def of_readable() -> Iterator[np.ndarray]:
            for row in (row for row, check in enumerate(checks) if check[0]):
                stored = os.pread(thumbnails.fileno(), copies.SIDE**2, row * copies.SIDE**2)
                yield np.frombuffer(stored, np.uint8).reshape(copies.SIDE, copies.SIDE)

        def search(entry: Path) -> None:
            with working(f"Looking for near copies among {len(hashes):,} images"):
                np.save(entry / "pairs.npy", copies.find_copies(of_readable(), hashes, same_set=True))

        if keep:
            from fbp_jax.data.images.store import write_records

            write_records(folder, len(paths), size, pixels)
        else:
            for _ in pixels(range(len(paths))):
                pass
        hashes = np.array([*map(copies.perceptual_hash, of_readable())], np.uint8).reshape(-1, copies.HASH_BYTES)
        pairs = np.load(cached("copies", digest(_VERSION, [check[0] for check in checks]), search) / "pairs.npy")
    write_arrays(folder / "found.npz", {"hashes": hashes, "pairs": pairs, "quality": measures})
    write_json(folder / "checks.json", checks)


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


def workers() -> int:
    """Threads for decoding. Past a handful they only queue for Python's lock."""
    return min(os.cpu_count() or 1, 8)
