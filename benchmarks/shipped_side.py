"""The default recipe in each form that scores photos, from JPEG files to results. Each yields the photos just done."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fbp_jax
from benchmarks.generated import models
from fbp_jax.data.images.framing import frame
from fbp_jax.data.images.photos import find_photos, open_photo


def _predict(name: str, table: Path) -> Iterator[int]:
    for _ in fbp_jax.load(models() / name).scorer.predict(find_photos([table.parent]) * 20):
        yield 1


def _run_onnx(name: str, table: Path) -> Iterator[int]:
    """A photo on each core, as OpenVINO has them when it is tuned for throughput."""
    import onnxruntime

    run, options = fbp_jax.load(models() / name), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(models() / f"{name}.onnx", options)

    def score(photo: str) -> None:
        session.run(None, {"image": frame(open_photo(photo), run.config.data.image_size, run.framing).pixels[None]})

    photos = find_photos([table.parent])[: 8 * (os.cpu_count() or 1)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        while True:
            yield len([*pool.map(score, photos)])


def scoring(table: Path, precision: str) -> Iterator[int]:
    return _predict("default", table)


def export(table: Path, precision: str) -> Iterator[int]:
    return _run_onnx("default", table)


def student(table: Path, precision: str) -> Iterator[int]:
    return _predict("student", table)


def student_export(table: Path, precision: str) -> Iterator[int]:
    return _run_onnx("student", table)


def device_memory() -> int:
    return 0
