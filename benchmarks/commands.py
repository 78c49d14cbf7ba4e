"""Whole `fbp` commands, timed as users meet them: each in a new process."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.generated import ratings_table
from benchmarks.side_by_side import PEERS, measure, peer_cases

_HEADER = "| Command | Seconds | Peak GB |\n| --- | --- | --- |"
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


def timed(title: str, cache: str, *arguments: object) -> str:
    """A table row for one command."""
    command = [sys.executable, "-m", "fbp_jax", *map(str, arguments)]
    began = time.perf_counter()
    process = subprocess.Popen(command, env=os.environ | {"FBP_CACHE_DIR": cache}, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return f"| {title} | {time.perf_counter() - began:.1f} | {usage.ru_maxrss / 1e6:.1f} |"


def preparing(data: Path) -> str:
    with tempfile.TemporaryDirectory() as cache:
        rows = [
            timed("`fbp --help`", cache, "--help"),
            timed("`fbp prepare`, whole images", cache, "prepare", data, "--config=scut5500"),
            timed("`fbp prepare`, framing faces", cache + "/other", "prepare", data),
            timed("`fbp prepare` again", cache + "/other", "prepare", data),
        ]
    return "\n".join([_HEADER, *rows])


def predicting() -> str:
    photos = ratings_table(1000)
    with tempfile.TemporaryDirectory() as cache:
        run, one = Path(cache, "run"), photos.parent / "000000.jpg"
        options = ("--config.prior.weights=none", "--config.data.test_share=0", "--workdir", run)
        timed("", cache, "train", "--data", ratings_table(64), *options)
        timed("", cache, "predict", run, one)
        rows = [
            timed("`fbp predict`, one photo", cache, "predict", run, one),
            timed("`fbp predict`, 1,000 photos", cache, "predict", run, photos.parent),
        ]
    for (side, _), peer in measure(peer_cases("features"), photos).items():
        title = f"{PEERS[side]} in {peer.precision}, the backbone alone: start-up + 1,000 / rate"
        rows.append(f"| {title} | {peer.start_up + 1000 / peer.rate:.1f} | {peer.memory / 1e9:.1f} |")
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
