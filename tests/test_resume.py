"""Killed, stopped, out of disk or diverged: the run is never lost, and never mixed with another."""

import json
import shutil
import signal
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from jobs import Job, at_record, fbp
from support import TINY, demo_table

from fbp_jax.apps.cli import main
from fbp_jax.core.errors import Stopped
from fbp_jax.engine import checkpoints, loop
from fbp_jax.runs.run import Run
from fbp_jax.runs.workdir import exclusive


def mid_write(ending):
    """Code that kills training with this checkpoint's arrays on disk, but before orbax has finalised it."""
    return f"""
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
    Job(fbp(*command, "--workdir", folder)).finish()
    assert Run(folder).curves()[-1]["step"] == 20
    return folder


def test_a_run_broken_in_every_way_ends_bit_for_bit_as_an_unbroken_one(command, unbroken, tmp_path):
    command, always = [*command, "--workdir", tmp_path], "--config.checkpoint_seconds=0"

    def saved(stage):
        return sorted(path.name for path in (tmp_path / "resume" / stage).glob("[0-9]*"))

    Job(at_record("prior", 5, "signal.raise_signal(signal.SIGTERM)") + fbp(*command)).finish(143)
    assert saved("prior") == ["5"]
    Job(mid_write("prior/.20.partial") + fbp(*command, always)).finish(-signal.SIGKILL)
    assert saved("prior") == ["15"]
    Job(at_record("diffusion", 5, "signal.raise_signal(signal.SIGINT)") + fbp(*command)).finish(130)
    no_room = "resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))"
    assert "Could not write" in Job(at_record("diffusion", 15, no_room) + fbp(*command, always)).finish(1)
    assert saved("diffusion") == ["10"]
    Job(mid_write(".checkpoint.partial") + fbp(*command)).finish(-signal.SIGKILL)
    Job(fbp(*command)).finish()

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


def test_a_non_finite_loss_names_the_step_and_keeps_the_last_checkpoint(command, tmp_path):
    job = Job(fbp(*command, "--workdir", tmp_path, "--config.diffusion.learning_rate=1e30"))
    assert "diffusion is not finite at step 2" in job.finish(1)
    assert checkpoints.latest_step(tmp_path / "resume/prior") == 20
    assert not json.loads((tmp_path / "run.json").read_text())["finished"]


@pytest.mark.parametrize(("line", "loss"), [("done in", 1.0), ("trained already", 1.0), ("to go", np.nan)])
def test_a_signal_is_not_lost_at_a_stages_end_or_in_its_error(line, loss, tmp_path, monkeypatch):
    def step(state, fixed, batch, key):
        return state, {"loss": jnp.float32(loss)}

    stage = loop.Stage(
        "stage", lambda *_: {"weight": jnp.zeros(())}, step, {}, 1, 1, np.arange(1), {"label": np.zeros(1)}
    )
    journal = SimpleNamespace(write=lambda *_: None)
    trainer = loop.Trainer(SimpleNamespace(seed=0, checkpoint_seconds=600), journal, tmp_path)
    if line == "trained already":
        trainer.fit(stage)
    monkeypatch.setattr(loop.log, "info", lambda text, *_: line in text and signal.raise_signal(signal.SIGTERM))
    with pytest.raises(Stopped) as stop:
        trainer.fit(stage)
    assert stop.value.signal == signal.SIGTERM
