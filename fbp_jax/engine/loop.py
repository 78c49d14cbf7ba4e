"""The training loop. Randomness and the place in the data both follow from the seed and the step."""

import functools
import json
import logging
import math
import signal
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from flax import serialization
from ml_collections import ConfigDict

from fbp_jax.core.errors import FbpError, Stopped
from fbp_jax.core.progress import Progress, duration
from fbp_jax.core.storage import digest, locked
from fbp_jax.engine import checkpoints, devices
from fbp_jax.engine.augment import ENLARGED_VIEWS, augment, enlarge
from fbp_jax.engine.feed import Batch, Columns, batches
from fbp_jax.engine.journal import Journal
from fbp_jax.engine.optimizers import Metrics, Tree
from fbp_jax.settings.config import flatten
from fbp_jax.settings.keys import affecting

log = logging.getLogger("fbp_jax")

INIT_GENERATOR = "philox4x32"  # A network's many draws compile three times faster than with the default.
_QUICKER = "A GPU is quicker; --config scut5500_cpu, or --method panel, takes minutes on 5,500 images."
_MOST_STEPS_A_CALL = 64
_MOST_BYTES_A_CALL = 160_000_000  # of images; a few calls' worth are read ahead
_NO_EFFECT_ON = {  # the beginnings of the keys that do not change a stage's result
    "prior": ("diffusion.", "correction."),
    "diffusion": ("diffusion.sampl", "diffusion.eval_every", "diffusion.precise_norm", "correction.at_inference"),
}
_RECORDS = 200  # points on a stage's curves


@dataclass(frozen=True)
class Stage:
    """Something to train. `step(state, fixed, batch, key)` gives the next state and the step's metrics."""

    name: str
    init: Callable[[jax.Array, Tree], Tree]  # (key, fixed) -> state
    step: Callable[[Tree, Tree, Batch, jax.Array], tuple[Tree, Metrics]]
    fixed: Tree
    steps: int
    batch_size: int
    examples: np.ndarray  # indices for the feed
    columns: Columns
    identity: str = ""  # Stages with the same one end in the same state, and can be shared between runs.
    check: Callable[[Tree], dict[str, float]] | None = None  # metrics for the log, every `check_every` epochs
    check_every: int = 0


def steps_per_epoch(examples: int, batch_size: int) -> int:
    """An incomplete last batch is dropped; a set smaller than one batch is repeated to fill it."""
    return max(1, examples // batch_size)


def batch_indices(stage: Stage, seed: int) -> Callable[[int], np.ndarray]:
    """A function from the step to its batch. Each epoch is a fresh shuffle."""
    per_epoch = steps_per_epoch(len(stage.examples), stage.batch_size)

    @functools.lru_cache(maxsize=2)
    def epoch(number: int) -> np.ndarray:
        order = np.random.default_rng([seed, _number(stage.name), number]).permutation(stage.examples)
        return np.resize(order, (per_epoch, stage.batch_size))

    return lambda step: epoch(step // per_epoch)[step % per_epoch]


def advance(stage: Stage, state: Tree, seed: int, start: int = 0) -> Iterator[tuple[int, Tree, Any]]:
    """Train from step `start`, yielding (steps done, state, each metric of each step) after every call."""
    # One call scans many steps: between calls an accelerator waits for Python, and a CPU maps its scratch
    # memory afresh. A CPU's steps are slow, though, and a request to stop waits for the call to end.
    most = _MOST_STEPS_A_CALL
    if images := stage.columns.get("image"):
        fitting = _MOST_BYTES_A_CALL // (stage.batch_size * math.prod(images.shape[1:]))
        most = max(1, min(5 if devices.on_cpu() else most, fitting))
    length = max(n for n in range(1, most + 1) if math.gcd(stage.steps, start) % n == 0)
    indices = batch_indices(stage, seed)

    def call(state: Tree, fixed: Tree, chunk: Batch, first: jax.Array, key: jax.Array) -> tuple[Tree, Metrics]:
        def step(state: Tree, inputs: tuple[Batch, jax.Array]) -> tuple[Tree, Metrics]:
            return stage.step(state, fixed, inputs[0], jax.random.fold_in(key, inputs[1]))

        return jax.lax.scan(step, state, (chunk, first + np.arange(length)))

    compiled = jax.jit(call, donate_argnums=0, out_shardings=devices.sharding(), compiler_options=devices.options())
    fixed, key = devices.place((stage.fixed, _key(seed, stage.name)))
    firsts = range(start, stage.steps, length)
    chunks = batches(
        len(firsts),
        lambda number: np.stack([indices(firsts[number] + offset) for offset in range(length)]),
        stage.columns,
    )
    chunk = next(chunks, None)
    for first in firsts:
        state, metrics = compiled(state, fixed, chunk, first, key)
        chunk = next(chunks, None)  # while the devices work
        yield first + length, state, jax.device_get(metrics)


def initial_state(stage: Stage, seed: int) -> Tree:
    def init(words: jax.Array, fixed: Tree) -> Tree:
        return stage.init(jax.random.wrap_key_data(words, impl=INIT_GENERATOR), fixed)

    # On one device, since this generator does not compile over a mesh.
    return devices.place(jax.jit(init)(_key(seed, f"{stage.name} init"), stage.fixed))


@dataclass
class Trainer:
    """Runs stages, each resuming from its checkpoint under `folder`, or under `shared` if that is given."""

    config: ConfigDict
    journal: Journal
    folder: Path
    shared: Path | None = None
    fingerprint: Any = None  # of the data, to name shared stages by
    seconds: dict[str, float] = field(default_factory=dict)  # spent on each stage, over all restarts
    prefix: str = ""  # of the stages' names, such as "fold1-"

    def within(self, name: str) -> Self:
        """The trainer for one of several models."""
        return replace(self, prefix=f"{self.prefix}{name}-")

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.seconds[self.prefix + name] = self.seconds.get(self.prefix + name, 0) + time.monotonic() - began

    def steps(self, rows: np.ndarray, epochs: int) -> int:
        return epochs * steps_per_epoch(len(rows) * len(self._views), self.config.batch_size)

    @property
    def _views(self) -> np.ndarray:
        return np.arange(ENLARGED_VIEWS if self.config.data.enlarge else 1)

    def stage(
        self, kind: str, init: Callable, step: Callable, fixed: Tree, steps: int, rows: np.ndarray, columns: Columns
    ) -> Stage:
        """The "prior" or "diffusion" stage on these rows. Its `step` is given augmented images in [0, 1]."""
        config, name = self.config, self.prefix + kind
        ignored = ("method", *_NO_EFFECT_ON[kind], *(() if config.correction.in_loss else ["correction."]))
        keys = {k: v for k, v in affecting(flatten(config), "results").items() if not k.startswith(ignored)}
        identity = f"{name}-{digest(keys, self.fingerprint, rows.tolist())}"
        examples = (self._views[:, None] * len(columns["label"]) + rows).ravel()
        return Stage(name, init, self.augmenting(step), fixed, steps, config.batch_size, examples, columns, identity)

    def augmenting(self, step: Callable) -> Callable:
        """A stage's step that augments the batch's images for `step`."""
        config = self.config

        def augmented(state: Tree, fixed: Tree, batch: Batch, key: jax.Array) -> tuple[Tree, Metrics]:
            image_key, key = jax.random.split(key)
            if "image" in batch:
                images = enlarge(batch["image"], batch["view"]) if config.data.enlarge else batch["image"]
                batch = batch | {"image": augment(images, image_key, config.augment)}
            return step(state, fixed, batch, key)

        return augmented

    def fit(self, stage: Stage) -> Tree:
        """The stage's final state, on the host."""
        folder = self.shared / stage.identity if self.shared else self.folder / stage.name
        with ExitStack() as stack:
            if self.shared:
                self.shared.mkdir(parents=True, exist_ok=True)
                devices.on_main(lambda: stack.enter_context(locked(folder.with_suffix(".lock"))))
            with _catching_stop() as stops:
                state, saved = self._fit(stage, folder, stops)
        # Only now, when the handlers are gone, can no further signal slip into the list.
        if stop := int(devices.largest(max(stops, default=0))):
            raise Stopped(f"Saved {stage.name} at step {saved:,}. The same command goes on from there.", stop)
        return jax.device_get(state)

    def _fit(self, stage: Stage, folder: Path, stops: list[int]) -> tuple[Tree, int]:
        """Train to the end, or until `stops` holds a signal. Returns the state and its step, which is saved."""
        began = last_saved = time.monotonic()
        saved = int(devices.largest(checkpoints.latest_step(folder)))
        state, past = self._restore(stage, folder, saved) if saved else (initial_state(stage, self.config.seed), {})
        records, earlier = past.get("records", []), past.get("seconds", 0.0)
        for record in records:
            self.journal.write(stage.name, record)
        self.seconds[stage.name] = earlier
        if saved == stage.steps:
            log.info("%s: trained already", stage.name)
            return state, saved
        log.info("%s: %s of %s steps to go", stage.name, f"{stage.steps - saved:,}", f"{stage.steps:,}")

        per_epoch = steps_per_epoch(len(stage.examples), stage.batch_size)
        before, window = saved, []
        with Progress(stage.name, stage.steps, "step", saved, _QUICKER) as progress:
            for done, state, metrics in advance(stage, state, self.config.seed, saved):  # noqa: B020
                _require_finite(stage, metrics, before, saved)
                window.append(metrics)
                check = stage.check and stage.check_every and _crosses(before, done, stage.check_every * per_epoch)
                if check or done == stage.steps or _crosses(before, done, -(-stage.steps // _RECORDS)):
                    means = {name: float(np.mean([m[name] for m in window])) for name in metrics}
                    means |= stage.check(state) if stage.check and check else {}
                    records.append({"step": done, "epoch": round(done / per_epoch, 3)} | means)
                    self.journal.write(stage.name, records[-1])
                    window = []
                progress.advance(done - before, f"loss {metrics['loss'].mean():.3f}")
                before = done

                late = time.monotonic() - last_saved >= self.config.checkpoint_seconds
                stop, due = devices.largest([max(stops, default=0), late or done == stage.steps])
                if stop or due:
                    self.seconds[stage.name] = earlier + time.monotonic() - began
                    _save(folder, done, state, {"records": records, "seconds": self.seconds[stage.name]})
                    saved, last_saved = done, time.monotonic()
                if stop:
                    return state, saved
        log.info("%s: done in %s", stage.name, duration(self.seconds[stage.name]))
        return state, saved

    def _restore(self, stage: Stage, folder: Path, step: int) -> tuple[Tree, dict[str, Any]]:
        stored = checkpoints.restore(folder / str(step))
        shape = jax.eval_shape(stage.init, _key(0, ""), stage.fixed)
        state = serialization.from_state_dict(shape, stored["state"])
        return devices.place(state), json.loads(stored["past"].tobytes())


def _save(folder: Path, step: int, state: Tree, past: dict[str, Any]) -> None:
    tree = {
        "state": serialization.to_state_dict(state),
        "past": np.frombuffer(json.dumps(past).encode(), np.uint8),
    }
    devices.on_main(lambda: checkpoints.save_step(folder, step, tree))


def _require_finite(stage: Stage, metrics: dict[str, np.ndarray], first: int, saved: int) -> None:
    finite = np.isfinite(list(metrics.values())).all(0)
    if not finite.all():
        kept = f"The checkpoint of step {saved:,} is kept." if saved else "This stage had saved no checkpoint yet."
        raise FbpError(
            f"The loss or gradient of {stage.name} is not finite at step {first + finite.argmin() + 1:,}. {kept} "
            "Try a lower learning rate, or precision=float32, in a new folder."
        )


def _crosses(before: int, after: int, period: int) -> bool:
    return after // period > before // period


def _number(name: str) -> int:
    return zlib.crc32(name.encode())


def _key(seed: int, name: str) -> np.ndarray:
    return np.array([seed, _number(name)], np.uint32)


@contextmanager
def _catching_stop() -> Iterator[list[int]]:
    """Collect SIGTERM and Ctrl-C in a list, so that the loop can save before it stops."""
    stops: list[int] = []
    caught = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda number, _: stops.append(number)) for number in caught}
    try:
        yield stops
    except Exception as error:
        if stops:  # A study goes on to its next cell after an error.
            raise Stopped(f"Stopped, with an error: {error}", stops[0]) from error
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
