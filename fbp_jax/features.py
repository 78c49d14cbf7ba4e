"""Features from a frozen backbone, computed once an image and cached."""

import functools
import hashlib
import itertools
import tempfile
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from fbp_jax import devices
from fbp_jax.data.augment import to_unit_range
from fbp_jax.data.feed import Feed
from fbp_jax.models.backbones import BACKBONES
from fbp_jax.models.dinov2 import DINOv2, patch_grid
from fbp_jax.progress import Progress
from fbp_jax.storage import cache_dir, digest, replacing
from fbp_jax.training.loop import INIT_GENERATOR

_BANDS = 4
_VERSION = 1  # Part of the cache's key: raise it when the same weights would give other features.


def starting_weights(config: ConfigDict) -> dict[str, Any]:
    """The variables that the prior's backbone starts from: pretrained ones, unless the config says `none`."""
    from fbp_jax.models.weights import load_weights

    if needs_pretrained(config):
        return load_weights(config.prior.backbone, config.prior.weights)
    images = jax.ShapeDtypeStruct((1, config.data.image_size, config.data.image_size, 3), jnp.float32)
    initialise = jax.jit(lambda key: _backbone(config).init(key, jnp.zeros_like(images), False))
    return jax.device_get(initialise(jax.random.key(config.seed, impl=INIT_GENERATOR)))


def needs_pretrained(config: ConfigDict) -> bool:
    has_none = config.prior.weights == "default" and BACKBONES[config.prior.backbone].hub_name is None
    return config.prior.weights != "none" and not has_none


def _backbone(config: ConfigDict) -> nn.Module:
    return BACKBONES[config.prior.backbone].build(small=config.miniature)


def summary_width(config: ConfigDict) -> int:
    """How many of the leading features describe the whole image."""
    images = jnp.zeros((1, 32, 32, 3))
    return jax.eval_shape(lambda: _backbone(config).init_with_output(jax.random.key(0), images, False))[0].shape[-1]


def _bands(feature_map: jax.Array) -> jax.Array:
    """[B, h, w, F] to [B, 4 * F]: means over the middle half of the width, in four bands from brow to chin."""
    batch, rows, columns, _ = feature_map.shape
    middle = feature_map[:, :, columns // 4 : columns - columns // 4].mean(2)
    return jnp.repeat(middle, _BANDS, axis=1).reshape(batch, _BANDS, rows, -1).mean(2).reshape(batch, -1)


def extract(config: ConfigDict, variables: Any, images: jax.Array) -> jax.Array:
    """uint8 images to float16 features [B, D]: a summary of the whole image first, then finer detail."""
    return devices.in_pieces(functools.partial(_pool, _backbone(config)), variables, to_unit_range(images))


def _pool(backbone: nn.Module, variables: Any, images: jax.Array) -> jax.Array:
    if isinstance(backbone, DINOv2):
        layers = tuple(sorted({max(1, backbone.depth * n // 6) for n in (3, 4, 5, 6)}, reverse=True))
        parts = []
        taps: Any = backbone.apply(variables, images, layers, method="layer_tokens")
        for tokens in taps:
            parts += [tokens[:, 0], _bands(tokens[:, 1:].reshape(len(images), *patch_grid(images), -1))]
    else:
        feature_map: Any = backbone.apply(variables, images, False)
        # Unit length, since an untrained network's activations may be too small or large for float16.
        feature_map /= jnp.sqrt(jnp.mean(feature_map**2, (1, 2, 3), keepdims=True)) + 1e-30
        parts = [feature_map.mean((1, 2)), _bands(feature_map)]
    return jnp.concatenate(parts, axis=1).astype(jnp.float16)


def cached_features(config: ConfigDict, variables: Any, feed: Feed) -> np.ndarray:
    """[N, D] for the feed's images, mapped from disk.

    The cache holds 256 buckets, chosen and named by the images' pixels. A stopped job keeps the buckets that it
    finished, the order of a table's rows does not matter, and a few new photos cost only their own buckets.
    """
    hashes, size = feed.prepared.pixel_hashes, feed.prepared.size
    weights = hashlib.sha256()
    for leaf in jax.tree.leaves(variables):
        weights.update(np.ascontiguousarray(leaf).data)
    folder = cache_dir() / "features" / digest(_VERSION, config.prior.backbone, weights.hexdigest())
    folder.mkdir(parents=True, exist_ok=True)
    order = np.argsort(hashes)
    buckets = np.split(order, np.unique(hashes[order].astype("U2"), return_index=True)[1][1:])
    files = [folder / f"{digest(hashes[rows].tolist())}.npy" for rows in buckets]
    missing = devices.largest([not file.exists() for file in files])

    function = devices.replicating(functools.partial(extract, config))
    images = jax.ShapeDtypeStruct((devices.inference_batch(), size, size, 3), jnp.uint8)
    shape = (len(hashes), function.eval_shape(variables, images).shape[1])  # type: ignore[attr-defined]
    with tempfile.TemporaryFile(dir=folder) as backing:
        # Written out first, since a full disk under a sparse mapping kills the process without a word.
        backing.writelines(itertools.repeat(bytes(2 * shape[1]), shape[0]))
        backing.flush()
        features = np.memmap(backing, np.float16, "r+", shape=shape)
    pending = []
    for rows, file, absent in zip(buckets, files, missing, strict=True):
        if absent:
            pending.append((rows, file))
        else:
            features[rows] = np.load(file)
    if not pending:
        return features

    placed, rows = devices.place(variables), np.concatenate([rows for rows, _ in pending])
    done = stored = 0
    with Progress("Features", len(rows), "image") as progress:
        for block in feed.outputs(lambda batch: function(placed, batch["image"]), rows, {}, images=True):
            features[rows[done : done + len(block)]] = block
            done += len(block)
            progress.advance(len(block))
            while pending and stored + len(pending[0][0]) <= done:
                bucket, file = pending.pop(0)
                stored += len(bucket)
                if devices.is_main():
                    with replacing(file) as scratch:
                        np.save(scratch, features[bucket])
    return features
