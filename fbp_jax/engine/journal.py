"""Training curves, as JSON lines and for TensorBoard."""

import json
import shutil
from pathlib import Path
from typing import Any, Self

from fbp_jax.engine import devices


class Journal:
    """Starts empty. A resumed stage replays the records in its checkpoint, so no step appears twice."""

    def __init__(self, workdir: Path) -> None:
        self._writes = devices.is_main()
        if self._writes:
            from tensorboardX import SummaryWriter

            shutil.rmtree(workdir / "tensorboard", ignore_errors=True)
            self._board = SummaryWriter(str(workdir / "tensorboard"), flush_secs=10)
            self._lines = (workdir / "metrics.jsonl").open("w", encoding="utf-8", buffering=1)

    def write(self, stage: str, record: dict[str, Any]) -> None:
        if self._writes:
            self._lines.write(json.dumps({"stage": stage} | record) + "\n")
            for name in record.keys() - {"step", "epoch"}:
                self._board.add_scalar(f"{stage}/{name}", record[name], record["step"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._writes:
            self._board.close()
            self._lines.close()
