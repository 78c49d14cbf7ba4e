"""A run's data, checked and ready for its networks."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.dataset import Dataset
from fbp_jax.data.images.framing import Framing
from fbp_jax.data.prepare import Prepared, prepare
from fbp_jax.data.traits import all_images, by_trait, fingerprint
from fbp_jax.engine.feed import Images, Inputs


class Trait(NamedTuple):
    prepared: Prepared
    inputs: Inputs
    rows: np.ndarray  # of its images among all the run's


@dataclass(frozen=True)
class RunData:
    whole: Prepared  # every image that any trait rates
    inputs: Inputs
    traits: list[Trait]
    fingerprint: dict[str, str]


def load_data(
    datasets: Sequence[Dataset], config: ConfigDict, framing: Framing | None, extract: Callable[[Images], np.ndarray]
) -> RunData:
    """`extract` gives the frozen features, and is called when they are first needed."""
    whole = prepare(all_images(datasets), config, framing)
    images = Images(whole, config.data.resident_mb)
    inputs = Inputs(images, functools.cache(lambda: extract(images)))

    def trait(prepared: Prepared, rows: np.ndarray) -> Trait:
        features = inputs.features if len(rows) == len(whole.dataset) else lambda: inputs.features()[rows]
        return Trait(prepared, Inputs(images if prepared is whole else Images(prepared), features), rows)

    traits = [trait(*each) for each in by_trait(whole, datasets)]
    return RunData(whole, inputs, traits, fingerprint([t.prepared for t in traits], raters=config.prior.raters))
