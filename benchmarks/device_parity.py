"""Check that the accelerator computes what the CPU does: `python -m benchmarks.device_parity`.

Both take one step of each training stage at full size, from the same weights on the same batch.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.generated import ratings_table

_TOLERANCE = 2e-3  # relative; the gradient of a freshly initialised network amplifies rounding


def first_steps(table: Path) -> dict[str, float]:
    import dataclasses

    import jax

    from benchmarks.jax_side import paper_recipe, stages
    from fbp_jax.engine.loop import advance, initial_state

    jax.config.update("jax_default_matmul_precision", "highest")
    figures = {}
    for stage in stages(*paper_recipe(table, "float32")):
        metrics = next(advance(dataclasses.replace(stage, steps=1), initial_state(stage, 0), 0))[2]
        figures |= {f"{stage.name} {name}": float(value[0]) for name, value in metrics.items() if name != "accuracy"}
    return figures


def main() -> int:
    command = [sys.executable, "-m", "benchmarks.device_parity", str(ratings_table(64))]
    environments = [
        os.environ | {"JAX_PLATFORMS": "cpu"},
        os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
    ]
    jobs = [subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) for environment in environments]
    cpu, device = (json.loads(job.communicate()[0]) for job in jobs)
    for name in cpu:
        print(f"{name:24} CPU {cpu[name]:.6f}  device {device[name]:.6f}")
    same = np.allclose([*device.values()], [*cpu.values()], rtol=_TOLERANCE, atol=0)
    print("The device agrees with the CPU." if same else "The device does NOT agree with the CPU.")
    return int(not same)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(first_steps(Path(sys.argv[1]))))
    else:
        sys.exit(main())
