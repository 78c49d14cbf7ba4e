"""Batches on the devices, whether the images fit there or have to stream from disk."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from fbp_jax.core.progress import Progress
from fbp_jax.data.prepare import Prepared, workers
from fbp_jax.engine import devices

Batch = dict[str, jax.Array]
Columns = Mapping[str, np.ndarray]  # arrays with one row an image, such as labels or features


class Feed:
    def __init__(self, prepared: Prepared, resident_mb: int) -> None:
        self.prepared = prepared
        megabytes = len(prepared.dataset) * prepared.size**2 * 3 / 1e6
        self._resident = megabytes <= resident_mb and jax.process_count() == 1

    @functools.cached_property
    def _all_images(self) -> jax.Array:
        return devices.place(self.prepared.pixels(np.arange(len(self.prepared.dataset))))

    def batches(
        self, count: int, indices: Callable[[int], np.ndarray], columns: Columns, *, images: bool
    ) -> Iterator[Batch]:
        """`count` batches, sharded along the last axis of `indices(i)`. Each process reads only its share.

        Index `v * N + r` is view `v` of row `r`; see `augment.enlarge`.
        """

        def load(number: int) -> dict[str, np.ndarray]:
            view, rows = np.divmod(devices.own_share(indices(number)), len(self.prepared.dataset))
            batch = {name: column[rows] for name, column in columns.items()} | {"row": rows, "view": view}
            if images and not self._resident:
                batch["image"] = self.prepared.pixels(rows)
            return batch

        loaded: Any = map(load, range(count))
        if images and not self._resident:
            import grain

            ahead = grain.ReadOptions(num_threads=min(workers(), 4), prefetch_buffer_size=4)
            loaded = grain.MapDataset.range(count).map(load).to_iter_dataset(ahead)
        for host in loaded:
            axis = host["row"].ndim - 1
            batch = devices.place(host, axis)
            if images and self._resident:
                batch["image"] = _gather(axis)(self._all_images, batch["row"])
            yield batch

    def outputs(
        self,
        function: Callable[[Batch], Any],
        rows: np.ndarray,
        columns: Columns,
        *,
        images: bool,
    ) -> Iterator[Any]:
        """What `function` gives for `rows`, batch by batch, on the host, with the padding cut off."""
        size = devices.inference_batch() if images else 64 * jax.device_count()
        padded = np.pad(rows, (0, -len(rows) % size), mode="edge").reshape(-1, size)
        waiting = None
        for batch in self.batches(len(padded), padded.__getitem__, columns, images=images):
            ready, waiting = (
                waiting,
                function(batch),
            )  # The device works while the host takes the last result.
            if ready is not None:
                yield jax.device_get(ready)
        last = len(rows) - size * (len(padded) - 1)
        yield jax.tree.map(lambda x: x[:last], jax.device_get(waiting))

    def apply(
        self,
        title: str,
        function: Callable[[Batch], Any],
        rows: np.ndarray,
        columns: Columns,
        *,
        images: bool,
    ) -> Any:
        """`outputs` joined into whole arrays. Every row counts once, whatever the number of devices."""
        pieces = []
        with Progress(title, len(rows), "image") as progress:
            for piece in self.outputs(function, rows, columns, images=images):
                pieces.append(piece)
                progress.advance(len(jax.tree.leaves(piece)[0]))
        return jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)


@functools.cache
def _gather(axis: int) -> Callable[[jax.Array, jax.Array], jax.Array]:
    return jax.jit(lambda table, rows: table[rows], out_shardings=devices.sharding(axis))
