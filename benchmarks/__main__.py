"""The product beside tuned PyTorch and OpenVINO, in one run: `python -m benchmarks`. It needs no network and no data.

With a GPU, the default is to check it against the CPU and then compare throughput, within ten minutes.
"""

import argparse
import sys
from pathlib import Path

from benchmarks import commands, device_parity
from benchmarks.generated import ratings_table
from benchmarks.side_by_side import WORK, compare, machine

_COMMANDS = ("prepare", "everyday", "scale")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=["parity", *WORK, *_COMMANDS])
    parser.add_argument("--data", type=Path, help="a dataset for `prepare` (default: 5,500 generated images)")
    parser.add_argument("--photos", type=int, default=5000, help="in the largest set of `everyday` (default: 5,000)")
    args = parser.parse_args()
    chosen = args.only or (["parity", *WORK] if machine().gpu else [*WORK, *_COMMANDS])
    print(f"Device: {machine().device}\n", flush=True)

    status = device_parity.main() if "parity" in chosen else 0
    if works := [work for work in WORK if work in chosen]:
        print(compare(ratings_table(1000), works), flush=True)
    if "prepare" in chosen:
        print("\n" + commands.preparing(args.data or ratings_table(5500)), flush=True)
    if "everyday" in chosen:
        print("\n" + commands.everyday(args.photos), flush=True)
    if "scale" in chosen:
        print("\n" + commands.scaling(), flush=True)
    return status


sys.exit(main())
