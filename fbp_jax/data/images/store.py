"""Decoded images on disk: a TFDS builder, in ArrayRecord files, that needs no TensorFlow."""

import contextlib
import functools
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets.public_api as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from tensorflow_datasets.core.writer import ExampleWriter

_SHARD = 1024  # images; TFDS holds a whole shard in memory while it writes it


class _PlainWriter(ExampleWriter):
    """Uncompressed: photos shrink little, and compressing them would take longer than decoding did."""

    def write(self, path: Any, examples: Iterable[tuple[Any, bytes]]) -> None:
        try:
            writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed")
            for _, record in examples:
                writer.write(record)
            writer.close()
        except RuntimeError as error:  # ArrayRecord's way to report a full disk
            raise OSError(str(error).partition(";")[0]) from error


class RatedImages(tfds.core.dataset_builder.ShardBasedBuilder):
    """One record an image, in the dataset's order, as raw pixels, so that nothing is decoded twice."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, folder: Path, count: int, size: int, pixels: Callable[[range], Iterator[np.ndarray]]) -> None:
        """`pixels` yields the images of a range of rows."""
        self._count, self._size, self._pixels = count, size, pixels
        super().__init__(data_dir=folder, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        image = tfds.features.Tensor(shape=(self._size, self._size, 3), dtype=np.uint8, encoding="bytes")
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict({"image": image}))

    def _shard_iterators_per_split(self, dl_manager: Any) -> Mapping[str, Sequence[Callable]]:
        shards = [range(start, min(start + _SHARD, self._count)) for start in range(0, self._count, _SHARD)]
        return {"images": [functools.partial(self._examples, rows) for rows in shards]}

    def _example_writer(self) -> ExampleWriter:
        return _PlainWriter(self.info.file_format)

    def _examples(self, rows: range) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
        return ((row, {"image": image}) for row, image in zip(rows, self._pixels(rows), strict=True))


def write_records(folder: Path, count: int, size: int, pixels: Callable[[range], Iterator[np.ndarray]]) -> None:
    # Left alone, TFDS asks Google's bucket whether it has this dataset, which stalls an offline node.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    tfds.disable_progress_bar()
    builder = RatedImages(folder, count, size, pixels)
    with contextlib.redirect_stdout(io.StringIO()):
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))


def open_records(folder: Path) -> Sequence[Mapping[str, np.ndarray]]:
    builder = tfds.builder_from_directory(folder / RatedImages.name / str(RatedImages.VERSION))
    return builder.as_data_source(split="images")
