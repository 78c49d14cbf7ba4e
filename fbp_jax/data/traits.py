"""The ratings that a config points to, trait by trait. No image is opened."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Dataset, factorise
from fbp_jax.core.errors import FbpError, listing
from fbp_jax.core.storage import digest
from fbp_jax.data.feature_file import as_path, read_names
from fbp_jax.data.prepare import Prepared
from fbp_jax.data.ratings.known.catalogue import locate
from fbp_jax.data.ratings.read import Source
from fbp_jax.data.review import apply_review, read_review
from fbp_jax.settings.reading import ReadOptions, items


def read_traits(config: ConfigDict) -> list[Dataset]:
    traits = _as_given(config)
    return apply_review(traits, read_review(Path(config.data.review))) if config.data.review else traits


def _as_given(config: ConfigDict) -> list[Dataset]:
    if not config.data.path and config.data.name == "demo":
        from fbp_jax.data.demo import demo_dataset

        return [demo_dataset()]
    if not config.data.path and not config.data.name:
        raise FbpError(f"The config {config.name!r} has no dataset of its own. Give one with --data PATH.")
    options = ReadOptions(**config.data.read)
    listed = [*map(as_path, read_names(config.data.features))] if config.data.features else []
    source = Source(Path(config.data.path or locate(config.data.name)), dataclasses.replace(options, traits=""), listed)
    if not options.traits:
        return [source.read()]
    known = {name.casefold(): name for name in source.traits}
    wanted = [*known] if options.traits == "all" else [name.casefold() for name in items(options.traits)]
    if unknown := [name for name in wanted if name not in known]:
        raise FbpError(f"The data has no trait {unknown[0]!r}. It has:\n{listing(known.values(), 200)}")
    found = []
    for name in (name for folded, name in known.items() if folded in wanted):
        try:
            found.append(source.read(name))
        except FbpError as error:
            raise FbpError(f"{name}: {error}") from None
    return found


def all_images(traits: Sequence[Dataset]) -> Dataset:
    """Every image that any trait rates. Each has the ratings of the first such trait, to stratify splits by."""
    if len(traits) == 1:
        return traits[0]
    first = np.unique(np.concatenate([data.paths for data in traits]), return_index=True)[1]
    classes = max(len(data.scale) for data in traits)
    columns: dict = {
        name: np.concatenate([vars(data)[name] for data in traits])[first]
        for name in ("files", "paths", "labels", "scores", "subjects", "split")
        if all(vars(data)[name] is not None for data in traits)
    }
    scale = next(data.scale for data in traits if len(data.scale) == classes)
    return Dataset(traits[0].name, scale, votes=np.eye(classes, dtype=np.float32)[columns["labels"]], **columns)


def by_trait(whole: Prepared, traits: Sequence[Dataset]) -> list[tuple[Prepared, np.ndarray]]:
    """Each trait's readable images, and their rows in the `whole`."""
    if len(traits) == 1:
        return [(whole, np.arange(len(whole.dataset)))]
    places, found = {path: row for row, path in enumerate(whole.dataset.paths)}, []
    for data in traits:
        rows = np.array([places.get(path, -1) for path in data.paths])
        kept = data if (rows >= 0).all() else data.take(np.flatnonzero(rows >= 0))
        found.append((whole.of_trait(kept, rows[rows >= 0]), rows[rows >= 0]))
    return found


def fingerprint(traits: Sequence[Prepared], *, raters: bool) -> dict[str, str]:
    """Of everything that a run's results depend on. With `raters`, that includes which votes one person cast."""
    each = [one.fingerprint | ({"raters": _who_voted(one.dataset)} if raters else {}) for one in traits]
    return each[0] if len(each) == 1 else {aspect: digest([one[aspect] for one in each]) for aspect in each[0]}


def _who_voted(data: Dataset) -> str:
    """A digest that neither the raters' names nor the order of the votes changes."""
    if data.ratings is None:
        return digest([])
    names, rater = factorise(data.ratings.rater)
    marks = (data.ratings.image.astype(np.int64) * 1009 + np.rint(100 * data.ratings.value).astype(np.int64)) % 999_983
    return digest(np.sort(np.bincount(rater, marks**2 % 999_979)[names != ""]).tolist())
