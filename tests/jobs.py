"""New processes that cost little: forked from one that has done the imports, and with XLA's quickest compiler."""

import multiprocessing
import os
import socket
import sys
import tempfile
from pathlib import Path

import jax

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [
        "fbp_jax.apps.cli",
        "fbp_jax.runs.training",
        "fbp_jax.data.images.store",
        "grain",
        "scipy.optimize",
        "tensorboardX",
    ]
)
_QUICK = "--xla_backend_optimization_level=0"


def _run(code, devices, environment, output):
    os.environ.clear()
    os.environ.update(environment)
    with open(os.devnull) as nothing, open(output, "a") as printed:
        for stream, file in enumerate((nothing, printed, printed)):
            os.dup2(file.fileno(), stream)
    jax.config.update("jax_num_cpu_devices", devices)
    try:
        exec(f"import os, resource, signal, sys, jax\n{code}", {})
    finally:
        sys.stdout.flush()
        jax.distributed.shutdown()  # An ordinary process does this at exit, but a forked one loses the handler.


class Job:
    """Python code, running in a new process with this many CPU devices and these further variables."""

    def __init__(self, code, devices=1, **variables):
        handle, self._output = tempfile.mkstemp()
        os.close(handle)
        environment = os.environ | {"XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} {_QUICK}"} | variables
        self._process = _PROCESSES.Process(target=_run, args=(code, devices, environment, self._output), daemon=True)
        self._process.start()

    def finish(self, status=0):
        """What it printed."""
        self._process.join(400)
        self._process.kill()
        printed = Path(self._output).read_text()
        os.unlink(self._output)
        assert self._process.exitcode == status and "Traceback" not in printed, printed
        return printed


def fbp(*arguments):
    """Code that runs this command."""
    return f"\nfrom fbp_jax.apps.cli import main\nsys.exit(main({[*map(str, arguments)]}))"


def at_record(stage, step, action):
    """Code that makes training do `action` when this step is logged."""
    return f"""
from fbp_jax.engine.journal import Journal
write = Journal.write
def hooked(self, stage, record):
    write(self, stage, record)
    if (stage, record["step"]) == ({stage!r}, {step}):
        {action}
Journal.write = hooked
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def coordinated(count):
    """The variables for each process of a job on this machine."""
    job = {"FBP_COORDINATOR": f"127.0.0.1:{free_port()}", "FBP_NUM_PROCESSES": str(count)}
    return [job | {"FBP_PROCESS_ID": str(index)} for index in range(count)]


def together(code, variables, status=0):
    """Run the code in one process for each set of variables. Returns what each printed."""
    return [job.finish(status) for job in [Job(code, **each) for each in variables]]
