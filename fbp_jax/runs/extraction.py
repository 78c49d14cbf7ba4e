"""`fbp features`: photos' features, as a recipe would train on them or as a run sees them."""

import logging
import os
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.dataset import unrated
from fbp_jax.core.errors import FbpError, listing
from fbp_jax.data.feature_file import FeatureFile
from fbp_jax.data.images.photos import find_photos
from fbp_jax.data.prepare import prepare
from fbp_jax.engine import devices
from fbp_jax.engine.feature_cache import cached_features
from fbp_jax.engine.features import starting_weights
from fbp_jax.engine.feed import Images
from fbp_jax.model import check_parts
from fbp_jax.runs.run import Run
from fbp_jax.settings.config import reads_photos

log = logging.getLogger("fbp_jax")


def distinct_photos(given: Sequence[str]) -> list[str]:
    """Each photo once, since a features file has one row for a name."""
    if not (found := {os.path.abspath(name): name for name in find_photos(given)}):
        raise FbpError(f"There are no photos in {', '.join(given)}.")
    return [*found.values()]


def of_recipe(config: ConfigDict, photos: Sequence[str]) -> FeatureFile:
    """By training's own path, so the framing, the cache and the search for copies are the same."""
    if not reads_photos(config):
        raise FbpError("This config has no backbone, since it sets data.features.")
    check_parts(config)
    devices.start(join=False)
    config = config.copy_and_resolve_references()
    config.data.read.skip_missing = True
    paths, files = np.array(sorted((os.path.abspath(name), name) for name in photos), object).T
    prepared = prepare(unrated(files, paths), config, keep_pixels=False)
    for note in prepared.dataset.notes:
        log.warning("%s", note)
    log.info("The photos are %s.", "cropped to the face" if prepared.framing.cropped else "taken whole")
    values = cached_features(config, starting_weights(config), Images(prepared))
    places = {name: row for row, name in enumerate(prepared.dataset.files)}
    names = [name for name in photos if name in places]
    rows = [places[name] for name in names]
    return FeatureFile(names, values[rows], prepared.copy_of[rows])


def of_run(run: Run, photos: Sequence[str]) -> FeatureFile:
    found = dict(run.scorer.features(photos))
    rows = {name: row for name, row in found.items() if isinstance(row, np.ndarray)}
    if faults := listing(f"{name}: {error}" for name, error in found.items() if name not in rows):
        if not rows:
            raise FbpError(f"No photo could be read:\n{faults}")
        log.warning("Left out %d missing or unreadable images:\n%s", len(found) - len(rows), faults)
    return FeatureFile([*rows], np.stack([*rows.values()]), np.arange(len(rows)))
