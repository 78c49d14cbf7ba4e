"""Finding a job's other processes and sharing its GPUs: real processes on loopback, with mock Slurm, GPUs and TPUs."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from jobs import Job, coordinated, fbp, free_port, together

# Starts as if on GPUs, without opening any device, and prints those that JAX would open.
START = """
import logging
from fbp_jax.engine import devices
from fbp_jax import FbpError
logging.basicConfig(level="INFO", format="%(message)s", force=True)
devices.is_main, devices.on_cpu = lambda: True, lambda: False
jax.config.update("jax_platforms", "cuda")
try:
    devices.start()
except FbpError as error:
    sys.exit(f"error: {error}")
print("GPUs:", jax.config.values["jax_cuda_visible_devices"])
"""
ONLY_SAY = """
jax.distributed.initialize = lambda *_, **given: sys.exit(f"joins, on {given.get('coordinator_bind_address')}")
"""


@pytest.fixture(autouse=True)
def nvidia_smi(tmp_path, monkeypatch):
    """Lists a GPU for each letter in $CARDS."""
    (tmp_path / "nvidia-smi").write_text('#!/bin/sh\nfor card in $CARDS; do echo "GPU 0: Card (UUID: $card)"; done\n')
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def slurm(count, per_node=None):
    port = free_port()
    step = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_TASK_PID": "1"}
    step |= {"SLURM_NTASKS": str(count), "SLURM_STEP_NUM_TASKS": str(count)}
    step |= {"JAX_COORDINATOR_PORT": port, "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}
    return [step | {"SLURM_PROCID": str(n), "SLURM_LOCALID": str(n % (per_node or count))} for n in range(count)]


def seeing(processes, cards, chosen=None):
    processes = [each | {"CARDS": own} for each, own in zip(processes, cards, strict=True)]
    if chosen:
        return [each | {"CUDA_VISIBLE_DEVICES": own} for each, own in zip(processes, chosen, strict=True)]
    return processes


LAYOUTS = {
    "a task a node": (lambda: seeing(slurm(2, 1), ["a b c", "d e f"], ["0,1,2"] * 2), ["0,1,2", "0,1,2"]),
    "a task a GPU": (lambda: seeing(slurm(2), ["a b"] * 2, ["0,1"] * 2), ["0", "1"]),
    "--gpus-per-task=1": (lambda: seeing(slurm(2), ["a b"] * 2, ["0", "1"]), ["0", "0"]),
    "--gpus-per-task=2 in cgroups": (lambda: seeing(slurm(2), ["a b", "c d"], ["0,1"] * 2), ["0,1", "0,1"]),
    "one node": (lambda: seeing(coordinated(2), ["a b c d"] * 2), ["0,1", "2,3"]),
    "unequal nodes": (lambda: seeing(coordinated(3), ["a b", "c d e", "a b"]), ["0", "0", "1"]),
    "chosen": (lambda: [seeing(coordinated(1), ["a b"])[0] | {"JAX_LOCAL_DEVICE_IDS": "1"}], ["1"]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_process_gets_its_own_share_of_the_gpus_that_it_sees(layout):
    processes, expected = LAYOUTS[layout]
    for printed, gpus in zip(together(START, processes()), expected, strict=True):
        assert f"GPUs: {gpus}\n" in printed


def test_more_processes_than_gpus_is_an_error():
    for printed in together(START, seeing(slurm(3), ["a b"] * 3), status=1):
        assert "3 of the job's processes have 2 GPUs between them" in printed


def test_a_gpu_that_jax_cannot_use_is_an_error(tmp_path):
    hide = "from fbp_jax.engine import devices; devices.on_cpu = lambda: True; jax.config.update('jax_platforms', '')"
    assert "jax[cuda12]" in Job(hide + fbp("train", "--workdir", tmp_path / "run"), CARDS="a").finish(1)


def test_sigterm_still_ends_a_process_that_has_joined():
    code = START + "sys.stdout.flush(); signal.raise_signal(signal.SIGTERM)"
    assert "GPUs: all" in Job(code, **coordinated(1)[0]).finish(-signal.SIGTERM)


def test_a_command_typed_into_an_interactive_task_runs_alone():
    terminal = "os.dup2(os.openpty()[1], 0)" + ONLY_SAY
    task = slurm(4)[0] | {"SLURM_PTY_PORT": "1"}
    assert "GPUs: all" in Job(terminal + START, **task).finish()
    # `srun --pty fbp`, where every task runs it; and a plain `srun` that inherits the shell's variables.
    for prelude in (terminal + "os.environ['SLURM_TASK_PID'] = str(os.getpid())", ONLY_SAY):
        assert "Joining Slurm's 4 tasks, each of which must run" in Job(prelude + START, **task).finish(1)


@pytest.mark.parametrize(("address", "bound"), [("node1:1234", None), ("localhost:1234", "localhost:1234")])
def test_the_coordinator_listens_on_every_interface_unless_it_is_local(address, bound):
    assert f"joins, on {bound}" in Job(ONLY_SAY + START, **coordinated(2)[0] | {"FBP_COORDINATOR": address}).finish(1)


@pytest.mark.parametrize("wrong", [{"FBP_COORDINATOR": "127.0.0.1"}, {"FBP_PROCESS_ID": "2"}, {"FBP_PROCESS_ID": ""}])
def test_wrong_variables_are_named(wrong):
    assert "error: FBP_COORDINATOR" in Job(START, **coordinated(2)[0] | wrong).finish(1)


def test_joining_after_jax_was_used_is_a_clear_error():
    assert "must be called before" in Job("jax.devices()" + START, **coordinated(2)[0]).finish(1)


@pytest.mark.parametrize(
    ("workers", "variables", "joins"),
    [
        ("w0", {}, False),
        ("w0,w1", {}, True),
        ("w0", {"MEGASCALE_NUM_SLICES": "2"}, True),
        ("", {"TPU_WORKER_HOSTNAMES": "localhost"}, False),
        ("", {"TPU_WORKER_HOSTNAMES": "w0,w1", "MEGASCALE_NUM_SLICES": "1"}, True),
    ],
)
def test_a_tpu_joins_only_where_there_are_several_workers(workers, variables, joins):
    tpu = f"""
from jax._src.clusters import cloud_tpu_cluster
def metadata(key):
    if not {workers!r}:
        raise ConnectionError("no metadata server")
    return {{"worker-network-endpoints": {workers!r}}}.get(key, "0"), 200
cloud_tpu_cluster.running_in_cloud_tpu_vm, cloud_tpu_cluster.get_metadata = True, metadata
os.environ.pop("TPU_SKIP_MDS_QUERY", None)
"""
    assert ("joins" in Job(tpu + ONLY_SAY + START, **variables).finish(int(joins))) == joins


def test_the_batch_script_gives_srun_the_jobs_cores(tmp_path):
    (tmp_path / "srun").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "srun").chmod(0o755)
    script = Path(__file__).parents[1] / "configs/slurm.sbatch"
    printed = subprocess.check_output(["bash", script, "--config=demo"], env=os.environ | {"SLURM_CPUS_PER_TASK": "6"})
    assert b"--cpus-per-task=6 " in printed and printed.endswith(b"fbp train --config=demo\n")
