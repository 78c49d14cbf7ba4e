"""The cache when it is cut short, out of room or shared, and the locks that guard it."""

import errno
import fcntl
import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from jobs import Job, fbp
from numpy.testing import assert_array_equal
from support import demo_table

from fbp_jax import FbpError
from fbp_jax.core import storage
from fbp_jax.data.demo import demo_dataset
from fbp_jax.data.prepare import prepare
from fbp_jax.engine.feature_cache import cached_features
from fbp_jax.engine.features import Source
from fbp_jax.engine.feed import Images
from fbp_jax.runs.workdir import exclusive
from fbp_jax.settings.resolve import resolve

CONFIG = resolve("demo", overrides={"data.image_size": 32})


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FBP_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def features(monkeypatch):
    """A row of each image's pixels stands in for a network's output."""
    monkeypatch.setattr(Source, "extract", lambda self, variables, images: images[:, 16, :, 0].astype("float16"))
    return lambda prepared: cached_features(CONFIG, {"backbone": {}}, Images(prepared, 100))


def cut(folder, pattern, share=0.5):
    files = [*folder.rglob(pattern)]
    assert files
    for file in files:
        os.truncate(file, int(share * file.stat().st_size))
    return files


@pytest.mark.parametrize(
    "pattern", ["checks.json", "rule.json", "*.array_record-*", "dataset_info.json", "face0001.png"]
)
def test_prepared_data_that_was_cut_short_is_rebuilt(pattern, cache):
    first = prepare(demo_dataset(3), CONFIG)
    pixels = first.pixels(np.arange(3))
    cut(cache, pattern)
    second = prepare(demo_dataset(3), CONFIG)
    assert_array_equal(second.pixels(np.arange(3)), pixels)
    assert (second.fingerprint, second.framing) == (first.fingerprint, first.framing)


def test_an_entry_is_rebuilt_only_if_it_lost_something(cache):
    built = []

    def entry():
        return storage.cached("kind", "key", lambda folder: built.append((folder / "file").write_text("whole")))

    (entry() / ".DS_Store").touch()
    (entry() / "file").unlink()
    assert len(built) == 1
    cut(entry(), "*")
    assert (entry() / "file").read_text() == "whole" and len(built) == 3


def read_features(shard):
    with np.load(shard) as stored:
        return stored["features"]


@pytest.mark.parametrize("share", [0, 0.3, 0.9])
def test_features_that_were_cut_short_are_computed_again(share, cache, features):
    prepared = prepare(demo_dataset(3), CONFIG)
    expected = features(prepared)
    files = cut(cache / "features", "*.npz", share)
    assert_array_equal(features(prepared), expected)
    assert sum(len(read_features(file)) for file in files) == 3


def test_a_compiled_program_that_was_cut_short_is_replaced(cache):
    code = """
from fbp_jax.engine import devices
devices.start()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.monitoring.register_event_listener(lambda event, **_: print(event))
print(jax.jit(lambda x: x + 1)(41))
"""
    Job(code).finish()
    cut(cache, "*-cache")
    second, third = Job(code).finish(), Job(code).finish()
    assert "42" in second and "Warning" not in second and "cache_hits" not in second
    assert "42" in third and "cache_hits" in third


def test_jobs_share_none_of_xlas_own_caches(cache):
    code = """
from jax._src.compiler import get_compile_options
from fbp_jax.engine import devices
devices.start()
owner = get_compile_options(1, 1)  # The options below are freed with it.
build = owner.executable_build_options
options = build.debug_options
print([options.xla_gpu_per_fusion_autotune_cache_dir, options.xla_gpu_kernel_cache_file])
"""
    assert "['', '']" in Job(code).finish()


@pytest.mark.parametrize(("own_data", "limit"), [(False, 2000), (True, 2000), (True, 50_000)])
def test_no_room_while_preparing_is_a_clear_error_and_leaves_nothing_behind(own_data, limit, tmp_path):
    command = ["fetch", "--config=demo", *(["--data", demo_table(tmp_path / "votes.csv", 20)] if own_data else [])]
    cache = tmp_path / "cache"
    no_room = f"resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))"
    printed = Job(no_room + fbp(*command), FBP_CACHE_DIR=str(cache)).finish(1)
    assert f"Could not write to the cache in {cache}" in printed and "File too large" in printed
    assert not [*cache.rglob("*.partial")]


def test_no_room_for_features_is_a_clear_error(cache, features, monkeypatch):
    def save(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    prepared = prepare(demo_dataset(3), CONFIG)
    monkeypatch.setattr(np, "savez", save)
    with pytest.raises(FbpError, match=r"Could not write to the cache.*No space left"):
        features(prepared)


def test_a_job_says_what_it_waits_for_and_uses_what_the_other_built(cache, monkeypatch):
    done = storage.cached("kind", "done", lambda folder: (folder / "file").write_text("the other's"))
    lock, said = done.with_name("key.lock"), []

    def finish_the_other(text, *values):
        said.append(text % values)
        shutil.copytree(done, done.with_name("key"))
        other.close()

    monkeypatch.setattr(storage, "log", SimpleNamespace(warning=finish_the_other))
    with lock.open("w") as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        assert (storage.cached("kind", "key", pytest.fail) / "file").read_text() == "the other's"
    assert said == [f"Waiting for another process, which holds {lock}"]


def test_a_disk_without_locks_is_refused(cache, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(FbpError, match="has no file locks"):
        storage.cached("kind", "key", lambda folder: None)
    with pytest.raises(FbpError, match="has no file locks"), exclusive(tmp_path / "run"):
        pass
