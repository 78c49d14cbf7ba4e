"""The same work in tuned PyTorch: timm, channels-last, fused Adam, loader workers, no per-step sync."""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from torchvision.transforms import v2

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
CLASSES, WIDTH, STEPS, BATCH = 5, 2048, 1000, 16
INFERENCE_BATCH = 64 if GPU else 4

torch.backends.cudnn.benchmark = True
torch.set_float32_matmul_precision("high" if GPU else "highest")  # JAX also uses TF32 on a GPU.

compiled = False  # set by the worker


class Photos(torch.utils.data.Dataset):
    def __init__(self, table: Path, train: bool) -> None:
        self.paths = sorted(table.parent.glob("*.jpg"))
        changes = [
            v2.RandomHorizontalFlip(),
            v2.RandomRotation(10, v2.InterpolationMode.BILINEAR),
            v2.ColorJitter(0.2, 0.2, 0.2),
        ]
        self.transform = v2.Compose(
            [v2.Resize((224, 224), v2.InterpolationMode.BICUBIC), *changes * train, v2.PILToTensor()]
        )

    def __len__(self) -> int:
        return 1000 * len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.open(self.paths[index % len(self.paths)]).convert("RGB")), index % CLASSES


class TimedDense(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.dense, self.norm = nn.Linear(inputs, WIDTH), nn.BatchNorm1d(WIDTH)
        self.table = nn.Parameter(torch.rand(STEPS + 1, WIDTH))

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        return nn.functional.softplus(self.norm(self.dense(x) * self.table[t]))


class Denoiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(timm.create_model("resnet18", num_classes=WIDTH), nn.BatchNorm1d(WIDTH))
        self.timed = nn.ModuleList(TimedDense(inputs) for inputs in (2 * CLASSES, WIDTH, WIDTH))
        self.out = nn.Linear(WIDTH, CLASSES)
        bars = torch.cumprod(1 - torch.linspace(1e-4, 0.02, STEPS), 0)[:, None]
        self.register_buffer("a", bars.sqrt())
        self.register_buffer("s", (1 - bars).sqrt())

    def forward(self, encoding: Tensor, noisy: Tensor, prior: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        """The predicted noise, and the label that it implies."""
        x = self.timed[0](torch.cat([noisy, prior], 1), t) * encoding
        noise = self.out(self.timed[2](self.timed[1](x, t), t)).float()
        return noise, prior + (noisy - prior - self.s[t] * noise) / self.a[t]


def _placed(module: nn.Module) -> Any:
    return module.to(DEVICE, memory_format=torch.channels_last)


def _mobilevit() -> Any:
    return _placed(timm.create_model("mobilevit_xs", num_classes=CLASSES))


def siglip() -> Any:
    return _placed(timm.create_model("vit_base_patch16_siglip_224")).eval()


def _frozen(module: Any, precision: str) -> Any:
    """Its weights are converted once, where autocast alone would convert them for every batch."""
    return module.eval().to(getattr(torch, precision))


def batches(table: Path, size: int, train: bool) -> Iterator[tuple[Tensor, Tensor]]:
    workers = max(1, min(12, (os.cpu_count() or 1) - 1))
    return iter(torch.utils.data.DataLoader(Photos(table, train), size, num_workers=workers, pin_memory=GPU))


def _run(table: Path, precision: str, forward: Callable, optimizer: Any = None, clip: bool = False) -> Iterator[int]:
    """Without an optimiser this is inference."""
    train = optimizer is not None
    size = BATCH if train else INFERENCE_BATCH
    loaded = batches(table, size, train)

    def step(function: Callable) -> None:
        images, labels = (x.to(DEVICE, non_blocking=True) for x in next(loaded))
        images = images.contiguous(memory_format=torch.channels_last) / 255
        with (
            torch.autocast(DEVICE, enabled=precision == "bfloat16", dtype=torch.bfloat16),
            torch.set_grad_enabled(train),
        ):
            result = function(images, labels)
        if train:
            result.backward()
            if clip:
                nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()

    if compiled:
        forward = torch.compile(forward, mode="reduce-overhead" if GPU else None)
    steps = 50 if GPU else 1
    while True:
        for _ in range(steps):
            step(forward)
        if GPU:
            torch.cuda.synchronize()
        yield steps * size


def prior_step(table: Path, precision: str) -> Iterator[int]:
    prior = _mobilevit()
    optimizer = torch.optim.Adam(prior.parameters(), 1e-4, amsgrad=True, fused=True)
    return _run(table, precision, lambda images, labels: nn.functional.cross_entropy(prior(images), labels), optimizer)


def denoiser_step(table: Path, precision: str) -> Iterator[int]:
    prior, denoiser = _frozen(_mobilevit(), precision), _placed(Denoiser())
    log_transition = (torch.eye(CLASSES, device=DEVICE) * 0.9 + 0.02).log()

    def loss(images: Tensor, labels: Tensor) -> Tensor:
        with torch.no_grad():
            mean = prior(images).float().softmax(1)
        t = torch.randint(STEPS, (BATCH // 2 + 1,), device=DEVICE)
        t, noise = torch.cat([t, STEPS - 1 - t])[:BATCH], torch.randn_like(mean)
        noisy = mean + denoiser.a[t] * (nn.functional.one_hot(labels, CLASSES) - mean) + denoiser.s[t] * noise
        predicted, implied = denoiser(denoiser.encoder(images), noisy, mean, t)
        corrected = ((-((implied - 1) ** 2)).log_softmax(1)[:, :, None] + log_transition).logsumexp(1)
        of_noise, of_class = ((noise - predicted) ** 2).mean(), nn.functional.nll_loss(corrected, labels)
        return 2 * of_noise * of_class / (of_noise + of_class + 1e-12)

    return _run(table, precision, loss, torch.optim.Adam(denoiser.parameters(), 1e-4, fused=True), clip=True)


def prior_inference(table: Path, precision: str) -> Iterator[int]:
    prior = _frozen(_mobilevit(), precision)
    return _run(table, precision, lambda images, _: prior(images).softmax(1))


def evaluation(table: Path, precision: str) -> Iterator[int]:
    prior, denoiser = _frozen(_mobilevit(), precision), _frozen(_placed(Denoiser()), precision)
    grid = torch.arange(STEPS - 1, -1, -111, device=DEVICE)[:, None]

    def sample(images: Tensor, _: Tensor) -> Tensor:
        noisy = mean = prior(images).softmax(1)
        encoding = denoiser.encoder(images)
        for number in range(len(grid)):
            noise, implied = denoiser(encoding, noisy, mean, grid[number])
            following = grid[min(number + 1, len(grid) - 1)]
            noisy = mean + denoiser.a[following] * (implied - mean) + denoiser.s[following] * noise
        return (-((implied - 1) ** 2)).softmax(1)

    return _run(table, precision, sample)


def features(table: Path, precision: str) -> Iterator[int]:
    backbone = _frozen(siglip(), precision)
    return _run(table, precision, lambda images, _: backbone(images))


def matmul_rate(precision: str) -> float:
    """FLOP/s of a large matrix product on random data: the best of a few."""
    side = 8192 if GPU else 2048
    square, best = torch.randn(side, side, device=DEVICE, dtype=getattr(torch, precision)), float("inf")
    for _ in range(6):
        began = time.perf_counter()
        (square @ square)[0, 0].item()
        best = min(best, time.perf_counter() - began)
    return 2 * side**3 / best


def flops() -> dict[str, float]:
    """An image's FLOPs in each piece of work, with a training step counted as three forward passes."""
    images, label = torch.rand(1, 3, 224, 224, device=DEVICE), torch.rand(1, CLASSES, device=DEVICE)

    def count(module: Any, *inputs: Any) -> float:
        # The counter cannot see into fused attention on a CPU.
        with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
            module(*inputs)
        return counter.get_total_flops()

    denoiser = _placed(Denoiser()).eval()
    prior, encoder = count(_mobilevit().eval(), images), count(denoiser.encoder, images)
    layers = count(denoiser, 1.0, label, label, 0)
    return {
        "prior_step": 3 * prior,
        "denoiser_step": prior + 3 * (encoder + layers),
        "prior_inference": prior,
        "evaluation": prior + encoder + 10 * layers,
        "features": count(siglip(), images),
    }


def device_memory() -> int:
    return torch.cuda.max_memory_allocated() if GPU else 0
