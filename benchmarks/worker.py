"""One side of one piece of work, in its own process. It warms up, says so, and is timed once it gets a line."""

import importlib
import json
import resource
import statistics
import sys
import time
from pathlib import Path


def main(side: str, work: str, precision: str, table: str, seconds: str) -> None:
    began = time.perf_counter()
    module = importlib.import_module(f"benchmarks.{'torch' if side in ('eager', 'compiled') else side}_side")
    module.compiled = side == "compiled"
    batches = getattr(module, work)(Path(table), precision)
    next(batches)
    start_up = time.perf_counter() - began
    next(batches)
    print("ready", flush=True)

    sys.stdin.readline()
    for _ in range(2):  # Use up what the loader read ahead during the wait.
        next(batches)
    rates = []
    for _ in range(3):
        images, began = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - began) < float(seconds) / 3:
            images += next(batches)
        rates.append(images / elapsed)
    memory = module.device_memory() or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps({"rate": statistics.median(rates), "start_up": start_up, "memory": memory}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
