"""SigLIP 2's features in OpenVINO, converted from timm's network and tuned for throughput."""

import sys
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks import torch_side

sys.modules["openvino_telemetry"] = None  # Without this package OpenVINO reports nothing to its makers.

_BATCH = 8


def features(table: Path, precision: str) -> Iterator[int]:
    import openvino

    shape = [_BATCH, 3, 224, 224]
    network = openvino.convert_model(torch.export.export(torch_side.siglip(), (torch.rand(shape),)), input=shape)
    hints = {
        "PERFORMANCE_HINT": "THROUGHPUT",
        "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[precision],
    }
    requests = openvino.AsyncInferQueue(openvino.compile_model(network, "CPU", hints))
    batches = torch_side.batches(table, _BATCH, train=False)
    while True:
        for _ in range(len(requests)):
            requests.start_async([(next(batches)[0] / 255).numpy()])
        requests.wait_all()
        yield len(requests) * _BATCH


def device_memory() -> int:
    return 0
