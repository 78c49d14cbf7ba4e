"""Batches on the devices, whether the images fit there or have to stream from disk."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fbp_jax.core.progress import Progress
from fbp_jax.data.prepare import Prepared, workers
from fbp_jax.engine import devices

Batch = dict[str, Any]
Columns = Mapping[str, Any]  # under each name, arrays with one row an image; under "image", `Images`
Input = Literal["image", "features"]


class Images:
    """A dataset's pixels as a column. Up to `resident_mb` they stay on the device."""

    def __init__(self, prepared: Prepared, resident_mb: int = 0) -> None:
        self.prepared, self.shape = prepared, (len(prepared.dataset), prepared.size, prepared.size, 3)
        self.resident = np.prod(self.shape) <= 1e6 * resident_mb and jax.process_count() == 1

    @functools.cached_property
    def _on_device(self) -> jax.Array:
        return devices.place(self.prepared.pixels(np.arange(self.shape[0])))

    def read(self, rows: np.ndarray) -> np.ndarray:
        """The part of the work that a thread can do ahead."""
        return rows if self.resident else self.prepared.pixels(rows)

    def finish(self, placed: jax.Array, axis: int) -> jax.Array:
        return _gather(axis)(self._on_device, placed) if self.resident else placed


class Inputs(NamedTuple):
    """What a network can read of each image: its pixels, or its frozen features."""

    images: Images
    features: Callable[[], np.ndarray]  # [N, D], computed on first use

    def columns(self, *names: Input) -> dict[str, Any]:
        return {name: self.images if name == "image" else self.features() for name in names}


def example_batch(columns: Columns) -> Batch:
    """Two rows of ones, to initialise a network with."""
    return jax.tree.map(lambda x: jnp.ones((2, *x.shape[1:]), x.dtype if hasattr(x, "dtype") else None), dict(columns))


def batches(count: int, indices: Callable[[int], np.ndarray], columns: Columns) -> Iterator[Batch]:
    """`count` batches, sharded along the last axis of `indices(i)`. Each process reads only its share.

    Index `v * N + r` is view `v` of row `r`; see `augment.enlarge`.
    """
    arrays, total = dict(columns), jax.tree.leaves(dict(columns))[0].shape[0]
    images: Images | None = arrays.pop("image", None)

    def load(number: int) -> Batch:
        view, rows = np.divmod(devices.own_share(indices(number)), total)
        batch = jax.tree.map(lambda column: column[rows], arrays) | {"view": view}
        return batch | {"image": images.read(rows)} if images else batch

    loaded: Any = map(load, range(count))
    if images and not images.resident:
        import grain

        ahead = grain.ReadOptions(num_threads=min(workers(), 4), prefetch_buffer_size=4)
        loaded = grain.MapDataset.range(count).map(load).to_iter_dataset(ahead)
    for host in loaded:
        axis = host["view"].ndim - 1
        batch = devices.place(host, axis)
        yield batch | {"image": images.finish(batch["image"], axis)} if images else batch


def map_batches(function: Callable[[Batch], Any], rows: np.ndarray, columns: Columns) -> Iterator[Any]:
    """What `function` gives for `rows`, batch by batch, on the host, with the padding cut off."""
    size = devices.inference_batch() if "image" in columns else 64 * jax.device_count()
    padded = np.pad(rows, (0, -len(rows) % size), mode="edge").reshape(-1, size)
    waiting = None
    for batch in batches(len(padded), padded.__getitem__, columns):
        ready, waiting = waiting, function(batch)  # The device works while the host takes the last result.
        if ready is not None:
            yield jax.device_get(ready)
    last = len(rows) - size * (len(padded) - 1)
    yield jax.tree.map(lambda x: x[:last], jax.device_get(waiting))


def map_rows(title: str, function: Callable[[Batch], Any], rows: np.ndarray, columns: Columns) -> Any:
    """`map_batches` joined into whole arrays. Every row counts once, whatever the number of devices."""
    pieces = []
    with Progress(title, len(rows), "image") as progress:
        for piece in map_batches(function, rows, columns):
            pieces.append(piece)
            progress.advance(len(jax.tree.leaves(piece)[0]))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)


@functools.cache
def _gather(axis: int) -> Callable[[jax.Array, jax.Array], jax.Array]:
    return jax.jit(lambda table, rows: table[rows], out_shardings=devices.sharding(axis))
