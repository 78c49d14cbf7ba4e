"""Frozen features, computed once an image and kept on disk."""

import hashlib
import itertools
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.progress import Progress
from fbp_jax.core.storage import cache_dir, digest, replacing, writing_to_cache
from fbp_jax.engine import devices
from fbp_jax.engine.features import VERSION, Source, place_weights, sources
from fbp_jax.engine.feed import Images, map_batches


@writing_to_cache()
def cached_features(config: ConfigDict, variables: Mapping[str, Any], images: Images) -> np.ndarray:
    """[N, D] what `features.extract` gives for the images, mapped from disk."""
    count, size, each = len(images.prepared.dataset), images.prepared.size, sources(config)
    example = jax.ShapeDtypeStruct((1, size, size, 3), jnp.uint8)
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
    """Read or compute one backbone's features.

    The cache holds 256 buckets, chosen and named by the images' pixels. A stopped job keeps the buckets that it
    finished, the order of a table's rows does not matter, and a few new photos cost only their own buckets.
    """
    hashes, weights = images.prepared.pixel_hashes, hashlib.sha256()
    for leaf in jax.tree.leaves(variables):
        weights.update(leaf.tobytes())
    folder = cache_dir() / "features" / digest(VERSION, source.name, weights.hexdigest())
    folder.mkdir(exist_ok=True)
    order = np.argsort(hashes)
    buckets = np.split(order, np.unique(hashes[order].astype("U2"), return_index=True)[1][1:])
    files = [folder / f"{digest(hashes[rows].tolist())}.npy" for rows in buckets]
    missing = devices.largest([not _read(file, features, rows) for rows, file in zip(buckets, files, strict=True)])
    pending = list(itertools.compress(zip(buckets, files, strict=True), missing))
    if not pending:
        return

    function, placed = devices.replicating(source.extract), place_weights(variables)
    rows, done, stored = np.concatenate([rows for rows, _ in pending]), 0, 0
    with Progress(f"Features ({source.name})", len(rows), "image") as progress:
        for block in map_batches(lambda batch: function(placed, batch["image"]), rows, {"image": images}):
            features[rows[done : done + len(block)]] = block
            done += len(block)
            progress.advance(len(block))
            while pending and stored + len(pending[0][0]) <= done:
                bucket, file = pending.pop(0)
                stored += len(bucket)
                if devices.is_main():
                    with replacing(file) as scratch:
                        np.save(scratch, features[bucket])


def _read(file: Path, features: np.ndarray, rows: np.ndarray) -> bool:
    """Copy a bucket into its rows. False if its file is missing or cut short."""
    try:
        features[rows] = np.load(file)
    except (FileNotFoundError, EOFError, ValueError):
        return False
    return True
