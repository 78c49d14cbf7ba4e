"""For the tests of `fbp serve`: a small run, photos to rate, and the server in this process or a new one."""

import csv
import re
import shutil
from contextlib import ExitStack, contextmanager

import numpy as np
from starlette.testclient import TestClient
from support import SMALL, start

import fbp_jax
from fbp_jax.apps.serve.app import build_app
from fbp_jax.apps.serve.options import Options, open_screens
from fbp_jax.data.demo import demo_dataset

MARKUP = "<img src=x onerror=alert(1)>"
FORMULA = "=1+1"
ODD_RATERS = {"rater03": MARKUP, "rater07": FORMULA}


def copy_faces(folder, count):
    folder.mkdir(parents=True)
    for path in demo_dataset().paths[:count]:
        shutil.copy(path, folder)
    return folder


def train_small(folder, images=60):
    """A panel run in `folder`/run, on `folder`/ratings.csv, which names its raters, groups and photos."""
    copy_faces(folder / "photos", images)
    data = demo_dataset().take(np.arange(images))
    with (folder / "ratings.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "rater", "rating", "group"])
        for image, rater, value in zip(*vars(data.ratings).values(), strict=True):
            table.writerow([data.files[image], ODD_RATERS.get(rater, rater), int(value), data.groups[image]])
    overrides = SMALL | {"data.test_share": 0.2}
    return fbp_jax.train(data=folder / "ratings.csv", workdir=folder / "run", overrides=overrides)


@contextmanager
def client_for(**options):
    with ExitStack() as stack:
        screens = open_screens(Options(**{name: str(value) for name, value in options.items()}), stack)
        yield TestClient(build_app({"": screens}), "http://127.0.0.1:8765")


@contextmanager
def server(*arguments):
    """`fbp serve` in a new process, and its links by their labels."""
    process, output = start("serve", "--port=0", *arguments), ""
    try:
        while "Ctrl+C" not in output:
            output += (line := process.stdout.readline())
            assert line, output
        yield process, dict(re.findall(r"^([\w ]+): (http://\S+)$", output, re.MULTILINE))
    finally:
        process.kill()
        assert "Traceback" not in process.communicate()[0]
