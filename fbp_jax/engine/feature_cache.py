"""Frozen features, computed once an image and kept on disk."""

import contextlib
import hashlib
import itertools
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.holds import note_use
from fbp_jax.core.progress import Progress
from fbp_jax.core.storage import cache_dir, digest, replacing, writing_to_cache
from fbp_jax.data.given_features import rescale
from fbp_jax.engine import devices
from fbp_jax.engine.features import VERSION, Source, place_weights, sources
from fbp_jax.engine.feed import Images, map_batches

_SHARD = 256  # images; a stopped job keeps the shards that it finished
_QUICKER = "A GPU is quicker, and so is --config.prior.backbone=dinov2_small, at a cost in accuracy."


@writing_to_cache()
def cached_features(config: ConfigDict, variables: Mapping[str, Any], images: Images) -> np.ndarray:
    """[N, D] what `features.extract` gives for the images, mapped from disk; or what their features file says."""
    if images.prepared.given:
        return rescale(variables["backbone"], images.prepared.given_features())
    count, each, example = images.shape[0], sources(config), jax.ShapeDtypeStruct((1, *images.shape[1:]), jnp.uint8)
    ends = np.cumsum([jax.eval_shape(source.extract, variables[key], example).shape[1] for key, source in each.items()])
    (cache_dir() / "features").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_dir() / "features") as backing:
        # Written out first, since a full disk under a sparse mapping kills the process without a word.
        backing.writelines(itertools.repeat(bytes(2 * ends[-1]), count))
        backing.flush()
        features = np.memmap(backing, np.float16, "r+", shape=(count, ends[-1]))
    for (key, source), columns in zip(each.items(), np.hsplit(features, ends[:-1]), strict=True):
        _fill(columns, source, variables[key], images)
    return features


def _fill(features: np.ndarray, source: Source, variables: Any, images: Images) -> None:
    """Read or compute one backbone's features. The cache knows an image by its pixels, whatever set it came in."""
    hashes, weights = images.prepared.pixel_hashes, hashlib.sha256()
    for leaf in jax.tree.leaves(variables):
        weights.update(np.ascontiguousarray(leaf).view(np.uint8).data)
    folder = cache_dir() / "features" / digest(VERSION, source.name, weights.hexdigest())
    folder.mkdir(exist_ok=True)
    missing: dict[str, list[int]] = {}
    for row, name in enumerate(hashes.tolist()):
        missing.setdefault(name, []).append(row)
    for shard in folder.glob("[!.]*.npz"):
        _read(shard, features, missing)
    rows = np.flatnonzero(devices.largest(np.isin(hashes, [*missing])))
    if not len(rows):
        return

    function, placed = devices.replicating(source.extract), place_weights(variables)
    done = stored = 0
    with Progress(f"Features ({source.name})", len(rows), "image", advice=_QUICKER) as progress:
        for block in map_batches(lambda batch: function(placed, batch["image"]), rows, {"image": images}):
            features[rows[done : done + len(block)]] = block
            done += len(block)
            progress.advance(len(block))
            if (done - stored >= _SHARD or done == len(rows)) and devices.is_main():
                new, stored = rows[stored:done], done
                note_use(shard := folder / f"{digest(hashes[new].tolist())}.npz")
                with replacing(shard) as scratch:
                    np.savez(scratch, hashes=hashes[new], features=features[new])


def _read(shard: Path, features: np.ndarray, missing: dict[str, list[int]]) -> None:
    """Fill the `missing` rows, by their hashes, that a shard has, unless it is damaged or was just removed."""
    with contextlib.suppress(OSError, EOFError, ValueError, zipfile.BadZipFile), np.load(shard) as stored:
        wanted = {name: place for place, name in enumerate(stored["hashes"].tolist()) if name in missing}
        if not wanted:
            return
        note_use(shard)
        found = stored["features"]
        for name, place in wanted.items():
            features[missing.pop(name)] = found[place]
