"""Small datasets, and the command line in this process or a new one."""

import csv
import os
import subprocess
import sys

import numpy as np

from fbp_jax.core.dataset import Dataset, Scale
from fbp_jax.data.demo import demo_dataset

# The paper's method at its smallest, for tests of machinery and not of learning.
TINY = [
    "--config=demo",
    "--config.data.image_size=32",
    "--config.batch_size=8",
    "--config.prior.backbone=resnet18",
    "--config.prior.epochs=2",
    "--config.diffusion.encoder=lenet",
    "--config.diffusion.width=16",
    "--config.diffusion.epochs=2",
]
# The default recipe likewise. Runs that share these sizes share their compiled programs.
SMALL = {"miniature": True, "prior.weights": "none", "data.image_size": 48}
DENOISER = {"diffusion.denoiser": "velocity", "diffusion.max_steps": 300}


def demo_table(path, images, start=0):
    """Some of the demo's images as a table of vote counts."""
    data = demo_dataset().take(np.arange(start, start + images))
    with path.open("w", newline="") as file:
        rows = [[image, *votes] for image, votes in zip(data.paths, data.votes.astype(int), strict=True)]
        csv.writer(file).writerows([["image", *(f"votes_{k}" for k in data.scale.names)], *rows])
    return path


def labelled(labels, classes=5, **columns):
    """A dataset of one vote an image, with no images."""
    labels = np.asarray(labels, np.int32)
    names = np.array([f"{row}.png" for row in range(len(labels))])
    scale = Scale(tuple(str(k + 1) for k in range(classes)), tuple(range(1, classes + 1)))
    columns = {"votes": np.eye(classes, dtype=np.float32)[labels], "scores": labels + 1.0} | columns
    return Dataset("table", scale, names, names, labels=labels, **columns)


def start(*arguments, prelude="", **environment):
    """`fbp` in a new process, after running `prelude` in it."""
    program = f"{prelude}\nimport sys\nfrom fbp_jax.apps.cli import main\nsys.exit(main())"
    return subprocess.Popen(
        [sys.executable, "-c", program, *map(str, arguments)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, status=0):
    try:
        output = process.communicate(timeout=400)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    assert "Traceback" not in output, output
    return output


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
