"""Throughput of the product and of PyTorch on the same work."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

WORK = {
    "prior_step": "MobileViT training step",
    "denoiser_step": "Denoiser training step",
    "prior_inference": "MobileViT inference",
    "evaluation": "Evaluation",
    "features": "SigLIP 2 features",
}
_SIDES = ("jax", "eager", "compiled")


def start(side: str, work: str, table: Path, precision: str, seconds: float) -> subprocess.Popen:
    command = [sys.executable, "-m", "benchmarks.worker", side, work, str(table), precision, str(seconds)]
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)


def measure(workers: Sequence[subprocess.Popen]) -> list[dict[str, float] | None]:
    """Once all are ready, time each while the others sleep. A worker that failed gives None."""
    ready = [any(line.strip() == "ready" for line in worker.stdout) for worker in workers]
    answers = [worker.communicate("go\n" * alive)[0] for worker, alive in zip(workers, ready, strict=True)]
    return [json.loads(answer.splitlines()[-1]) if answer.strip() else None for answer in answers]


def _ask(module: str, call: str) -> Any:
    program = f"import json, benchmarks.{module} as side; print(json.dumps(side.{call}))"
    return json.loads(subprocess.check_output([sys.executable, "-c", program]).splitlines()[-1])


def compare(table: Path, works: Sequence[str], precision: str, gpu: bool) -> str:
    """A Markdown table. A work's three sides compile at the same time, and with a GPU all the works do."""
    cases = [(side, work) for work in works for side in _SIDES]
    groups = [cases] if gpu else [[(side, work) for side in _SIDES] for work in works]
    results = {}
    for group in groups:
        workers = [start(side, work, table, precision, 1.5 if gpu else 6) for side, work in group]
        results |= dict(zip(group, measure(workers), strict=True))
        print({case: results[case] for case in group}, file=sys.stderr, flush=True)
    flops = _ask("torch_side", "flops()")
    # Either library's own products may fall short of the machine, so the better one counts.
    peak = {
        p: max(_ask(side, f"matmul_rate({p!r})") for side in ("jax_side", "torch_side")) for p in {"float32", precision}
    }

    lines = [
        f"Training is in {precision} and inference in float32. Matrix products, in GFLOP/s: "
        + ", ".join(f"{rate / 1e9:,.0f} in {name}" for name, rate in peak.items())
        + ".\n",
        "| Work | Images/s: ours, eager, compiled | Ours / eager | Ours / compiled | Our share of the matrix rate "
        "| Peak GB | Start-up, s |",
        "| --- " * 7 + "|",
    ]
    for work in works:
        sides = [results[side, work] for side in _SIDES]
        if ours := sides[0]:
            rates, memory, start_up = (
                ", ".join(format(side[key] / unit, form) if side else "failed" for side in sides)
                for key, unit, form in (
                    ("rate", 1, ".0f" if gpu else ".1f"),
                    ("memory", 1e9, ".1f"),
                    ("start_up", 1, ".0f"),
                )
            )
            ratios = [f"{ours['rate'] / side['rate']:.2f}x" if side else "failed" for side in sides[1:]]
            share = ours["rate"] * flops[work] / peak[precision if work.endswith("step") else "float32"]
            lines.append("| " + " | ".join([WORK[work], rates, *ratios, f"{share:.0%}", memory, start_up]) + " |")
        else:
            lines.append(f"| {WORK[work]} | failed |")
    return "\n".join(lines)
