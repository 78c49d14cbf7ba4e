"""Killed, stopped, out of disk or diverged: the run is never lost, and never mixed with another."""

import json
import shutil
import signal

import pytest
from support import TINY, demo_table, finish, start

from fbp_jax import checkpoints
from fbp_jax.cli import main
from fbp_jax.run import Run
from fbp_jax.training.workdir import exclusive


def at_record(stage, step, action):
    """A prelude that does `action` when this step is logged."""
    return f"""
import os, resource, signal
from fbp_jax.training.journal import Journal
write = Journal.write
def hooked(self, stage, record):
    write(self, stage, record)
    if (stage, record["step"]) == ({stage!r}, {step}):
        {action}
Journal.write = hooked
"""


def mid_write(ending):
    """A prelude that is killed with this checkpoint's arrays on disk, but before orbax has finalised it."""
    return f"""
import os, signal
import orbax.checkpoint as ocp
finalize = ocp.PyTreeCheckpointHandler.finalize
def hooked(self, directory):
    if {ending!r} in str(directory):
        os.kill(os.getpid(), signal.SIGKILL)
    return finalize(self, directory)
ocp.PyTreeCheckpointHandler.finalize = hooked
"""


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """84 training images: each stage is two epochs of 10 steps, in calls of 5."""
    return ["train", *TINY, "--data", str(demo_table(tmp_path_factory.mktemp("data") / "votes.csv", 110))]


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert main([*command, "--workdir", str(folder)]) == 0
    assert Run(folder).curves()[-1]["step"] == 20
    return folder


def test_a_run_broken_in_every_way_ends_bit_for_bit_as_an_unbroken_one(command, unbroken, tmp_path):
    command, always = [*command, "--workdir", tmp_path], "--config.checkpoint_seconds=0"

    def saved(stage):
        return sorted(path.name for path in (tmp_path / "resume" / stage).glob("[0-9]*"))

    finish(start(*command, prelude=at_record("prior", 5, "signal.raise_signal(signal.SIGTERM)")), 143)
    assert saved("prior") == ["5"]
    finish(start(*command, always, prelude=mid_write("prior/.20.partial")), -signal.SIGKILL)
    assert saved("prior") == ["15"]
    finish(start(*command, prelude=at_record("diffusion", 5, "signal.raise_signal(signal.SIGINT)")), 130)
    no_room = "resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))"
    assert "Could not write" in finish(start(*command, always, prelude=at_record("diffusion", 15, no_room)), 1)
    assert saved("diffusion") == ["10"]
    finish(start(*command, prelude=mid_write(".checkpoint.partial")), -signal.SIGKILL)
    assert main([*map(str, command)]) == 0

    for name in ("predictions.csv", "metrics.jsonl"):
        assert (tmp_path / name).read_bytes() == (unbroken / name).read_bytes()
    assert Run(tmp_path).arrays("outputs")["before"].tobytes() == Run(unbroken).arrays("outputs")["before"].tobytes()
    assert not (tmp_path / "resume").exists() and any((tmp_path / "tensorboard").glob("events.*"))


def test_a_finished_run_says_so_even_if_its_data_moved(command, unbroken, tmp_path, capsys):
    folder = shutil.copytree(unbroken, tmp_path / "run")
    assert main([*command, "--data", str(demo_table(tmp_path / "moved.csv", 110)), "--workdir", str(folder)]) == 0
    assert "finished already" in capsys.readouterr().err


def test_another_run_is_refused_with_the_difference(command, unbroken, tmp_path, capsys):
    before = {path: path.read_bytes() for path in unbroken.rglob("*.*") if path.is_file()}
    command = [*command, "--workdir", str(unbroken)]
    assert main([*command, "--config.prior.epochs=3"]) == 1
    assert "prior.epochs was 2 and is now 3" in capsys.readouterr().err
    assert main([*command, "--data", str(demo_table(tmp_path / "fewer.csv", 109))]) == 1
    assert "110 images then, 109 now" in capsys.readouterr().err
    with exclusive(unbroken):
        assert main(command) == 1
    assert "Another job" in capsys.readouterr().err
    assert all(path.read_bytes() == content for path, content in before.items())


def test_a_folder_of_other_results_is_not_trained_into(command, tmp_path, capsys):
    (tmp_path / "metrics.json").write_text("mine")
    assert main([*command, "--workdir", str(tmp_path)]) == 1
    assert "would replace its metrics.json" in capsys.readouterr().err


def test_a_non_finite_loss_names_the_step_and_keeps_the_last_checkpoint(command, tmp_path, capsys):
    assert main([*command, "--workdir", str(tmp_path), "--config.diffusion.learning_rate=1e30"]) == 1
    assert "diffusion is not finite at step 2" in capsys.readouterr().err
    assert checkpoints.latest_step(tmp_path / "resume/prior") == 20
    assert not json.loads((tmp_path / "run.json").read_text())["finished"]
