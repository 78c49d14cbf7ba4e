"""The product beside tuned PyTorch, in one run: `python -m benchmarks`. It needs no network and no data.

With a GPU, the default is to check it against the CPU and then compare throughput, within ten minutes.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks import commands, device_parity
from benchmarks.generated import ratings_table
from benchmarks.side_by_side import WORK, compare

_COMMANDS = ("prepare", "predict", "scale")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=["parity", *WORK, *_COMMANDS])
    parser.add_argument("--data", type=Path, help="a dataset for `prepare` (default: 5,500 generated images)")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], help="of training, on both sides")
    args = parser.parse_args()
    ask = "from fbp_jax import devices; devices.start(); print(devices.jax.devices()[0].device_kind)"
    device = subprocess.check_output([sys.executable, "-c", ask], text=True).strip()
    gpu = device != "cpu"
    chosen = args.only or (["parity", *WORK] if gpu else [*WORK, *_COMMANDS])
    print(f"Device: {device}\n", flush=True)

    status = device_parity.main() if "parity" in chosen else 0
    if works := [work for work in WORK if work in chosen]:
        print(
            compare(ratings_table(1000), works, args.precision or ("bfloat16" if gpu else "float32"), gpu),
            flush=True,
        )
    if "prepare" in chosen:
        print("\n" + commands.preparing(args.data or ratings_table(5500)), flush=True)
    if "predict" in chosen:
        print("\n" + commands.predicting(), flush=True)
    if "scale" in chosen:
        print("\n" + commands.scaling(), flush=True)
    return status


sys.exit(main())
