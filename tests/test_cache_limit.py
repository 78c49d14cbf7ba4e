"""The cache's limit, `fbp cache`, and what neither may ever remove."""

import itertools
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from support import SMALL, demo_table

import fbp_jax
from fbp_jax.apps.cli import main
from fbp_jax.core import cache, holds
from fbp_jax.core.storage import cached, digest
from fbp_jax.runs.evaluation import evaluate

PROGRAM = f"compiled/jit_step-{'a' * 64}-cache"
SHARD = f"features/{digest(1)}/{digest(2)}.npz"
_clock = itertools.count(1_000_000)


@pytest.fixture
def root(tmp_path, monkeypatch):
    """An empty cache with room for 2,500 bytes."""
    monkeypatch.setenv("FBP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("FBP_CACHE_GB", "2.5e-6")
    return tmp_path / "cache"


def write(path, size=1000):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(size))
    os.utime(path, (next(_clock),) * 2)
    return path


def use(name, size=1000, kind="images"):
    """A job that uses one entry, later than all those before it."""
    with cache.job():
        folder = cached(kind, name if kind == "weights" else digest(name), lambda new: write(new / "a" / "file", size))
    for mark in [*folder.parent.glob(f"{folder.name}.*"), folder / ".sizes.json"]:
        os.utime(mark, (next(_clock),) * 2)
    return folder


def files(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


def test_the_least_recently_used_entry_goes(root):
    first, second = use("first"), use("second")
    use("first")
    third = use("third")
    assert first.exists() and third.exists() and not [*root.rglob(f"{second.name}*")]


def test_programs_and_features_count_and_weights_go_last(root):
    weights, program, shard = use("a--b", kind="weights"), write(root / PROGRAM), write(root / SHARD)
    use("small", 100)
    assert shard.exists() and not program.exists()
    use("larger")
    assert weights.exists() and not shard.exists()


def test_a_job_keeps_what_it_used_even_over_the_limit(root, caplog):
    large = use("large", 9000)
    assert (large / "a" / "file").exists() and "Raise FBP_CACHE_GB" in caplog.text
    use("next")
    assert not large.exists()


def test_fetched_weights_go_only_when_cleared(root, monkeypatch, capsys):
    def fetch_weights(*_):
        cached("weights", "a--b", lambda new: write(new / "model.safetensors", 9000))

    monkeypatch.setattr("fbp_jax.models.weights.fetch_weights", fetch_weights)
    assert main(["fetch", "--config=own"]) == 0
    images = use("other")
    assert main(["cache"]) == 0 and "spares the 9 KB from `fbp fetch`" in capsys.readouterr().out
    assert main(["cache", "--clear", "images"]) == 0 and not images.exists() and (root / "weights/a--b").exists()
    assert main(["cache", "--clear"]) == 0 and "Fetch them again" in capsys.readouterr().out
    assert not files(root)


@pytest.mark.parametrize("building", [False, True])
def test_what_another_job_uses_or_builds_stays_until_it_is_killed(building, root):
    code = f"""
from fbp_jax.core.storage import cached
def build(new):
    (new / "file").write_bytes(bytes(9000))
    {building} and input("ready\\n")
cached("images", "{digest(0)}", build)
input("ready\\n")
"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        use("mine")
        assert "Left 9 KB" in cache.clear() and len([*root.rglob("file")]) == 1
        other.kill()
    cache.clear()
    assert not files(root)


def test_a_hold_survives_the_removal_of_the_lock_that_it_waited_for(root, monkeypatch):
    entry, flock = use("entry"), holds.fcntl.flock
    meanwhile = iter([cache.clear])

    def late(*arguments):
        next(meanwhile, str)()
        flock(*arguments)

    monkeypatch.setattr(holds, "fcntl", SimpleNamespace(**vars(holds.fcntl) | {"flock": late}))
    with cache.job():
        use("entry")
        cache.clear()
        assert entry.exists()


def test_only_the_products_own_files_are_ever_removed(root, tmp_path):
    ours, outside = use("ours"), write(tmp_path / "elsewhere" / "photo.jpg")
    names = ["notes.txt", "images/me.jpg", "images/trip/1.jpg", "images/trip.lock", "images/trip.partial/1.jpg"]
    names += [f"images/{digest(5)}/1.jpg", f"images/{digest(6)}", "weights/my--model/model.safetensors"]
    names += ["features/mine.npz", f"features/{digest(1)}/mine.npz", "compiled/my-cache", "demo/a.png", "frames"]
    theirs = {write(root / name) for name in names} | {write(ours / "a" / "votes.csv"), write(root / "weights/a--b/x")}
    (root / "images" / digest(7)).symlink_to(outside.parent)
    write(root / "images" / f"{digest(7)}.lock", 0)
    use("a--b", kind="weights")  # built in a folder that the user has too
    assert "holds 2 KB" in cache.describe()
    use("large", 9000)
    cache.clear()
    assert files(root) == theirs | {root / "images" / f"{digest(7)}.lock"} and outside.exists()


def test_photos_that_an_early_release_cached_are_cleared(root):
    write(root / "images" / digest(1) / "rated_images" / "records"), write(root / "images" / f"{digest(1)}.lock", 0)
    assert cache.clear() == "Removed 1 KB." and not files(root)


def test_bad_limits_and_kinds_are_refused(root, monkeypatch, capsys):
    assert main(["cache", "--clear", "photos"]) == 1 and "Choose from: weights" in capsys.readouterr().err
    for limit in ("lots", "-1", "nan"):
        monkeypatch.setenv("FBP_CACHE_GB", limit)
        assert main(["cache"]) == 1 and "FBP_CACHE_GB must be" in capsys.readouterr().err


def test_a_frozen_run_on_a_frame_leaves_no_photos_and_outlives_the_cache(tmp_path, monkeypatch):
    text = demo_table(tmp_path / "votes.csv", 40).read_text()
    monkeypatch.setenv("FBP_CACHE_DIR", str(root := tmp_path / "cache"))
    frame, small = SimpleNamespace(columns=(), write_csv=lambda: text), SMALL | {"data.test_share": 0.2}
    run = fbp_jax.train(data=frame, workdir=tmp_path / "run", overrides=small)
    assert {path.name for path in root.iterdir()} <= {
        "frames",
        "framing",
        "checks",
        "copies",
        "features",
        "written",
    } | {"compiled"}
    assert sum(path.stat().st_size for path in files(root / "checks")) < 40 * 500
    before = run.metrics
    cache.clear()
    assert not files(root / "frames") and evaluate(run) == before and not [*run.folder.glob("kept-*")]
