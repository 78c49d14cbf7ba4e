"""One device, four devices and two processes compute the same thing."""

import shutil

import jax
import numpy as np
import pytest
from jobs import Job, at_record, coordinated, fbp, together
from numpy.testing import assert_allclose
from support import TINY, demo_table, read_csv

from fbp_jax.engine import checkpoints, devices
from fbp_jax.runs.run import Run

# With no learning, Adam's first moment is a fixed mixture of every step's gradient, and can be compared closely.
STILL = [
    "--config.prior.learning_rate=0",
    "--config.diffusion.learning_rate=0",
    "--config.correction.at_inference=always",
]
KEEP_STATE = "import fbp_jax.runs.training as p, types; p.shutil = types.SimpleNamespace(rmtree=lambda *a, **k: None)"


def launch(layout, *arguments, prelude="", status=0):
    code = prelude + fbp(*arguments)
    if layout == "2 processes":
        return together(code, coordinated(2), status)
    return Job(code, devices=int(layout[0])).finish(status)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return demo_table(tmp_path_factory.mktemp("data") / "votes.csv", 110)


@pytest.fixture(scope="module")
def command(table):
    return ["train", *TINY, *STILL, "--data", table]


@pytest.fixture(scope="module")
def alone(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    launch("1 device", *command, "--workdir", folder, prelude=KEEP_STATE)
    return Run(folder)


def gradients(run, stage):
    state = checkpoints.restore(run.folder / "resume" / stage / "20")["state"]
    return np.concatenate([x.ravel() for x in jax.tree.leaves(state.get("denoiser", state)["optimizer"]["2"]["mu"])])


def assert_same_predictions(run, other):
    first, second = (read_csv(r.folder / "predictions.csv") for r in (run, other))
    assert [row["file"] for row in first] == [*run.dataset.files[run.splits["final"].test]]
    assert_allclose(run.arrays("outputs")["after"], other.arrays("outputs")["after"], atol=2e-3)
    assert [row["label"] for row in first] == [row["label"] for row in second]


@pytest.mark.parametrize("layout", ["4 devices", "2 processes"])
def test_loss_gradients_and_matrix_are_those_of_one_device(command, alone, layout, tmp_path):
    printed = launch(layout, *command, "--workdir", tmp_path, prelude=KEEP_STATE)
    run = Run(tmp_path)
    assert run.metrics["devices"] == int(layout[0])
    for found, expected in zip(run.curves(), alone.curves(), strict=True):
        assert found.pop("stage") == expected.pop("stage")
        # Rounding can move a unit across a ReLU's corner, which shifts a gradient by up to about 1e-3.
        assert found.pop("grad_norm") == pytest.approx(expected.pop("grad_norm"), rel=1e-2)
        assert found == pytest.approx(expected, rel=1e-3)
    for stage in ("prior", "diffusion"):
        found, expected = gradients(run, stage), gradients(alone, stage)
        assert np.linalg.norm(found - expected) < 1e-2 * np.linalg.norm(expected)
    assert run.metrics["transition"] == alone.metrics["transition"]
    assert_same_predictions(run, alone)
    if layout == "2 processes":
        assert ["Prior alone" in text for text in printed] == [True, False]


def test_a_signal_to_one_process_stops_all_and_the_run_goes_on_elsewhere(command, alone, tmp_path):
    stop = at_record("prior", 5, "os.environ['FBP_PROCESS_ID'] == '1' and signal.raise_signal(signal.SIGTERM)")
    launch("2 processes", *command, "--workdir", tmp_path, prelude=stop, status=143)
    assert "15 of 20 steps to go" in launch("4 devices", *command, "--workdir", tmp_path)
    assert_same_predictions(Run(tmp_path), alone)


def test_eval_on_another_number_of_devices(alone, tmp_path):
    folder = shutil.copytree(alone.folder, tmp_path / "run")
    (folder / "outputs.npz").unlink()
    launch("4 devices", "eval", folder)
    assert_same_predictions(Run(folder), alone)


def test_the_panel_method_on_two_processes_that_fill_one_cache(table, tmp_path, monkeypatch):
    command = ["train", "--config=demo", "--method=panel", "--data", table, "--config.batch_size=16"]
    command += [f"--config.diffusion.{choice}" for choice in ("denoiser=velocity", "max_steps=20", "samples=16")]
    launch("1 device", *command, "--workdir", tmp_path / "one")
    monkeypatch.setenv("FBP_CACHE_DIR", str(tmp_path / "cache"))
    launch("2 processes", *command, "--workdir", tmp_path / "two")
    one, two = (Run(tmp_path / name).arrays("outputs") for name in ("one", "two"))
    for name in ("high", "spread"):
        assert_allclose(two[name], one[name], atol=0.01)


def test_a_batch_that_does_not_divide_gets_sizes_that_do(monkeypatch):
    monkeypatch.setattr(devices.jax, "device_count", lambda: 3)
    with pytest.raises(devices.FbpError, match="such as 15 or 18"):
        devices.check_batch_size(16)
