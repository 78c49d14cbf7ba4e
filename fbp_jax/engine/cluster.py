"""Joining a job's other processes, and sharing each node's GPUs among them."""

import json
import logging
import os
import shutil
import subprocess
from typing import Any

import jax

# JAX has no public way to count a TPU's workers, or to talk to other processes, before it opens the devices.
from jax._src.clusters import GceTpuCluster, GkeTpuCluster
from jax._src.distributed import global_state as job

from fbp_jax.core.errors import FbpError

log = logging.getLogger("fbp_jax")

_MILLISECONDS_TO_ANSWER = 300_000


def join() -> None:
    """Join the other processes, if a launcher started several."""
    if address := os.environ.get("FBP_COORDINATOR"):
        _connect("the processes that FBP_COORDINATOR names", **_from_variables(address))
    elif (tasks := int(os.environ.get("SLURM_STEP_NUM_TASKS", "1"))) > 1 and not _typed_into_a_task():
        _connect(f"Slurm's {tasks} tasks, each of which must run this command", cluster_detection_method="slurm")
    elif _is_tpu_pod():
        _connect("the TPU's workers, each of which must run this command")


def gpus() -> list[str]:
    """A name for each NVIDIA GPU that this process may use, the same in all processes that see the same GPUs."""
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen in ("", "-1", "NoDevFiles") or not shutil.which("nvidia-smi"):
        return []
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False).stdout
    cards = [line for line in listed.splitlines() if line.startswith("GPU")]  # each with its unique ID
    # nvidia-smi ignores CUDA_VISIBLE_DEVICES. That has only numbers, so add the list to tell nodes apart.
    return [f"{entry} of {cards}" for entry in chosen.split(",")] if chosen and cards else cards


def _from_variables(address: str) -> dict[str, Any]:
    host, _, port = address.rpartition(":")
    count, index = os.environ.get("FBP_NUM_PROCESSES", ""), os.environ.get("FBP_PROCESS_ID", "")
    if not (host and port.isdecimal() and count.isdecimal() and index.isdecimal() and int(index) < int(count)):
        raise FbpError(
            "FBP_COORDINATOR must be HOST:PORT, and needs FBP_NUM_PROCESSES and an FBP_PROCESS_ID that counts from 0. "
            f"They are {address!r}, {count!r} and {index!r}."
        )
    return {
        "coordinator_address": address,
        "num_processes": int(count),
        "process_id": int(index),
        "cluster_detection_method": "deactivate",
        # None is every interface. A host often knows its own name as 127.0.1.1, which no other can reach.
        "coordinator_bind_address": address if host in ("localhost", "127.0.0.1", "[::1]") else None,
    }


def _typed_into_a_task() -> bool:
    """Whether this command comes from a shell like that of `srun --pty bash`, so that no other task runs it."""
    return os.isatty(0) and os.environ.get("SLURM_TASK_PID") != str(os.getpid())


def _is_tpu_pod() -> bool:
    try:
        present = (kind for kind in (GkeTpuCluster, GceTpuCluster) if kind.is_env_present())
        return next((kind.get_process_count() for kind in present), 1) > 1
    except OSError:  # Without the cloud's metadata server there are no other workers to find.
        return False


def _connect(others: str, **arguments: Any) -> None:
    # JAX's preemption service would catch SIGTERM, and the process would neither save nor stop.
    jax.config.update("jax_enable_preemption_service", False)
    log.info("Joining %s.", others)
    try:
        jax.distributed.initialize(**arguments)
    except (RuntimeError, ValueError) as error:
        raise FbpError(f"Could not join {others}: {error}") from error
    _share_gpus()


def _share_gpus() -> None:
    """Processes that see the same GPUs split them, and all get equally many. JAX alone would take one, or all."""
    assert job.client is not None
    own = gpus()
    job.client.key_value_set(f"fbp/gpus/{job.process_id}", json.dumps(own))
    keys = (f"fbp/gpus/{process}" for process in range(job.num_processes))
    seen = [json.loads(job.client.blocking_key_value_get(key, _MILLISECONDS_TO_ANSWER)) for key in keys]
    if not own or os.environ.get("JAX_LOCAL_DEVICE_IDS") or jax.config.values["jax_platforms"] == "cpu":
        return
    scarcest = min(seen, key=lambda names: len(names) / seen.count(names))
    each = len(scarcest) // seen.count(scarcest)
    if not each:
        raise FbpError(
            f"{seen.count(scarcest)} of the job's processes have {len(scarcest)} GPUs between them, and each needs "
            "its own. Start fewer processes, or ask for more GPUs."
        )
    first = each * seen[: job.process_id].count(own)
    jax.config.update("jax_cuda_visible_devices", ",".join(map(str, range(first, first + each))))
