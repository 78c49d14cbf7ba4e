"""Throughput of the product and of its peers on the same work, each peer in its best precision."""

import functools
import itertools
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.generated import models

WORK = {
    "prior_step": "MobileViT training step",
    "denoiser_step": "Denoiser training step",
    "prior_inference": "MobileViT inference",
    "evaluation": "Evaluation",
    "features": "SigLIP 2 features",
}
SHIPPED = {  # each with its precision, unless that is the features'
    "scoring": ("`fbp predict`", None),
    "export": ("Its export, in ONNX Runtime", "int8"),
    "student": ("`fbp predict`, a ResNet18 student", "float32"),
    "student_export": ("The student's export", "int8"),
}
PEERS = {"eager": "PyTorch", "compiled": "PyTorch compiled", "openvino": "OpenVINO"}


class Case(NamedTuple):
    side: str
    work: str
    precision: str


class Result(NamedTuple):
    precision: str
    rate: float  # images a second
    start_up: float  # seconds
    memory: float  # bytes


class Machine(NamedTuple):
    device: str
    has_bfloat16: bool
    training_precision: str  # what `precision=auto` chooses

    @property
    def gpu(self) -> bool:
        return self.device != "cpu"


def _ask(module: str, expression: str) -> Any:
    """Evaluated in a new process, so that this one takes no memory on the device."""
    program = f"import json, benchmarks.{module} as side; print(json.dumps({expression}))"
    return json.loads(subprocess.check_output([sys.executable, "-c", program]).splitlines()[-1])


@functools.cache
def machine() -> Machine:
    facts = "side.jax.devices()[0].device_kind, side.devices.has_bfloat16(), side.devices.training_dtype('auto').name"
    return Machine(*_ask("jax_side", f"side.devices.start() or [{facts}]"))


def peer_cases(work: str) -> list[Case]:
    """On a CPU with bfloat16 either precision may be a peer's best, so both are tried."""
    gpu, has_bfloat16 = machine().gpu, machine().has_bfloat16
    precisions = ["float32"] if not has_bfloat16 else ["bfloat16"] if gpu else ["float32", "bfloat16"]
    sides = [side for side in PEERS if side != "openvino" or (work == "features" and not gpu)]
    return [Case(side, work, precision) for side in sides for precision in precisions]


def _our_case(work: str) -> Case:
    """The precision that the product chooses by itself."""
    if work == "features" and machine().has_bfloat16:
        return Case("jax", work, "bfloat16")
    return Case("jax", work, machine().training_precision if work.endswith("step") else "float32")


def _our_cases(work: str) -> list[Case]:
    """On a CPU, every way to score photos stands beside the peers' backbone."""
    own, shipped = _our_case(work), SHIPPED if work == "features" and not machine().gpu else {}
    if shipped:
        models()  # now, so that training them counts towards no start-up
    return [own, *(Case("shipped", name, precision or own.precision) for name, (_, precision) in shipped.items())]


def _time(cases: Sequence[Case], table: Path) -> Iterator[tuple[Case, Result]]:
    """The cases start together, and each is timed while the others sleep. One that fails gives no result."""
    seconds, environment = "1.5" if machine().gpu else "6", os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", "benchmarks.worker", *case, str(table), seconds],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment,
        )
        for case in cases
    ]
    ready = [any(line.strip() == "ready" for line in worker.stdout) for worker in workers]
    for case, worker, alive in zip(cases, workers, ready, strict=True):
        answer = worker.communicate("go\n" * alive)[0].strip().rpartition("\n")[2]
        print(*case, answer or "failed", file=sys.stderr, flush=True)
        if answer:
            yield case, Result(case.precision, **json.loads(answer))


def measure(cases: Sequence[Case], table: Path) -> dict[tuple[str, str], Result]:
    """The fastest result of each side and work. With a GPU all compile at once, so that it waits for the least time."""
    groups = [cases] if machine().gpu else [[case] for case in cases]
    slowest_first = sorted((pair for group in groups for pair in _time(group, table)), key=lambda pair: pair[1].rate)
    return {(case.side, case.work): result for case, result in slowest_first}


def compare(table: Path, works: Sequence[str]) -> str:
    """A Markdown table."""
    cases = {work: [*_our_cases(work), *peer_cases(work)] for work in works}
    results = measure([*itertools.chain(*cases.values())], table)
    flops = _ask("torch_side", "side.flops()")
    # Either library's own products may fall short of the machine, so the better one counts.
    peak = {
        precision: max(_ask(side, f"side.matmul_rate({precision!r})") for side in ("jax_side", "torch_side"))
        for precision in sorted({_our_case(work).precision for work in works})
    }

    lines = [
        "Matrix products, in GFLOP/s: " + ", ".join(f"{rate / 1e9:,.0f} in {p}" for p, rate in peak.items()) + ".\n",
        "| Work | Side | Precision | Images/s | Over the best peer | Share of matrix rate | Peak GB | Start-up, s |",
        "| --- " * 8 + "|",
    ]
    for work in works:
        fastest = max((results[side, work].rate for side in PEERS if (side, work) in results), default=0)
        for side, name in dict.fromkeys(case[:2] for case in cases[work]):
            cells = [
                WORK[work] if side == "jax" else "",
                SHIPPED[name][0] if name in SHIPPED else PEERS.get(side, "Ours"),
            ]
            if result := results.get((side, name)):
                ratio = f"{result.rate / fastest:.2f}x" if fastest and side not in PEERS else ""
                share = f"{result.rate * flops[work] / peak[result.precision]:.0%}" if side == "jax" else ""
                cells += [result.precision, f"{result.rate:.1f}", ratio, share]
                cells += [f"{result.memory / 1e9:.1f}", f"{result.start_up:.0f}"]
            else:
                cells.append("failed")
            lines.append("| " + " | ".join(cells) + " |")
    return "\n".join(lines)
