"""Whole `fbp` commands, timed as users meet them: each in a new process."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.generated import large_photos, models, ratings_table

_HEADER = "| Command | Seconds | Peak GB |\n| --- | --- | --- |"
_ONNX = """
import sys, numpy, onnxruntime, PIL.Image
image = numpy.asarray(PIL.Image.open(sys.argv[2]).resize((224, 224)))
onnxruntime.InferenceSession(sys.argv[1]).run(None, {"image": image[None]})
"""
# One epoch of the smallest networks, so that the data's path is what is measured.
_STREAMING = {
    "prior.backbone": "lenet",
    "prior.epochs": 1,
    "diffusion.encoder": "lenet",
    "diffusion.width": 64,
    "diffusion.epochs": 1,
    "augment.degrees": 0,
    "augment.jitter": 0,
    "data.resident_mb": 0,
}


def timed(title: str, cache: str, *arguments: object, program: str = "") -> str:
    """A table row for one command, or for a Python `program`."""
    command = [sys.executable, *(("-c", program) if program else ("-m", "fbp_jax")), *map(str, arguments)]
    began = time.perf_counter()
    process = subprocess.Popen(command, env=os.environ | {"FBP_CACHE_DIR": cache}, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    row = f"| {title} | {time.perf_counter() - began:.1f} | {usage.ru_maxrss / 1e6:.1f} |"
    print(row, file=sys.stderr, flush=True)
    return row


def preparing(data: Path) -> str:
    with tempfile.TemporaryDirectory() as cache:
        rows = [
            timed("`fbp --help`", cache, "--help"),
            timed("`fbp prepare`, whole images", cache, "prepare", data, "--config=scut5500"),
            timed("`fbp prepare`, framing faces", cache + "/other", "prepare", data),
            timed("`fbp prepare` again", cache + "/other", "prepare", data),
        ]
    return "\n".join([_HEADER, *rows])


def everyday(most: int) -> str:
    """The default recipe, from random weights."""
    rows, run, student = [], models() / "default", models() / "student"
    sets = {f"{count:,} photos": ratings_table(count).parent for count in (100, most)}
    photos = {"1 photo": sets["100 photos"] / "000000.jpg", **sets, "100 photos of 12 MP": large_photos(100)}
    with tempfile.TemporaryDirectory() as cache:
        for folder in (run, student):
            timed("", cache, "predict", folder, photos["1 photo"])
        for title, path in photos.items():
            rows.append(timed(f"`fbp predict`, {title}", cache, "predict", run, path))
            rows.append(timed(f"`fbp predict`, a student, {title}", cache, "predict", student, path))
        rows.append(timed("The export, 1 photo", cache, f"{run}.onnx", photos["1 photo"], program=_ONNX))
        for call in ("predict", "features"):
            program = f"import sys, fbp_jax; fbp_jax.load(sys.argv[1]).{call}(sys.argv[2])"
            rows.append(timed(f"`run.{call}`, 100 photos", cache, run, sets["100 photos"], program=program))
        for title, path in sets.items():
            own, features, untrained = Path(cache, title), Path(cache, f"{title}.npz"), "--config.prior.weights=none"
            data = "--data", path / "ratings.csv"
            commands = {
                "`fbp features`": ("features", path, "--out", features, untrained),
                "`fbp train`, after that": ("train", *data, "--workdir", own, untrained),
                "`fbp train --features`": ("train", *data, "--features", features, "--workdir", f"{own}, on features"),
                **{f"`fbp {name}`": (name, own) for name in ("eval", "audit", "report")},
                "`fbp export` to a folder": ("export", own, "--out", f"{own}, exported"),
            }
            rows += [timed(f"{name}, {title}", cache, *arguments) for name, arguments in commands.items()]
        rows.append(timed("`fbp export` to ONNX", cache, "export", run, "--out", Path(cache, "model.onnx")))
        rows.append(timed("`fbp cache`", cache, "cache"))
    return "\n".join([_HEADER, *rows])


def scaling() -> str:
    rows, settings = [], [f"--config.{key}={value}" for key, value in _STREAMING.items()]
    for images in (5_000, 50_000):
        table = ratings_table(images)
        with tempfile.TemporaryDirectory() as cache:
            rows.append(timed(f"Prepare {images:,} images", cache, "prepare", table, "--config=scut5500"))
            train = (
                "train",
                "--config=scut5500",
                "--data",
                table,
                "--workdir",
                Path(cache, "run"),
                *settings,
            )
            rows.append(timed(f"Stream {images:,} images through every stage", cache, *train))
    return "\n".join([_HEADER, *rows])
