"""Which images an earlier run has learned from, so that they test nothing that is built on it."""

import logging
from collections.abc import Mapping

import numpy as np
from ml_collections import ConfigDict

from fbp_jax.core.errors import FbpError
from fbp_jax.data.prepare import Prepared
from fbp_jax.data.splits import FINAL, Split
from fbp_jax.engine.features import sources
from fbp_jax.runs.run import Run

log = logging.getLogger("fbp_jax")


def known_to(run: Run, prepared: Prepared) -> np.ndarray:
    """[N] whether the run trained on each image, on a near copy of it, or on its subject."""
    stored = [(part, part.arrays("hashes"), part.splits[FINAL].known) for part in run.traits]
    seen = {kind: np.concatenate([hashes[kind][rows] for _, hashes, rows in stored]) for kind in stored[0][1]}
    known = np.isin(prepared.file_hashes, seen["files"]) | np.isin(prepared.pixel_hashes, seen["pixels"])
    if "perceptual" in seen:
        known[prepared.copies_among(np.unique(seen["perceptual"], axis=0))] = True
    else:
        log.warning("This run has no record of its images' looks, to find near copies by. `fbp eval RUN` adds one.")
    for part, _, rows in stored:
        if prepared.dataset.subjects is not None and part.dataset.subjects is not None:
            known |= np.isin(prepared.dataset.subjects, np.setdiff1d(part.dataset.subjects[rows], [""]))
    if prepared.given:  # Features that were computed again differ in their last digits, and so in their hashes.
        names = np.concatenate([part.dataset.files[rows] for part, _, rows in stored])
        if count := (np.isin(prepared.dataset.files, names) & ~known).sum():
            log.warning("%d images are named as training images were. If they are those, the figures flatter.", count)
    return known


def check_starting_runs(config: ConfigDict, prepared: Prepared, splits: Mapping[str, Split]) -> None:
    """Refuse to start from the backbone of a student that was taught on this run's test images."""
    tests = np.concatenate([split.test for split in splits.values()])
    for folder in (source.run for source in sources(config).values() if source.run):
        if not (student := Run(folder)).config.prior.teacher:
            raise FbpError(f"{folder} is not from `fbp distil`, and only a student's backbone can be started from.")
        # The student's own test images count as unseen, even where an official split parts one from its copy.
        part = student.traits[0]
        held_out = np.isin(prepared.file_hashes, part.arrays("hashes")["files"][part.splits[FINAL].test])
        others = tests[~held_out[tests]]
        if len(others) and (leaked := known_to(student, prepared)[others].sum()):
            raise FbpError(
                f"The student in {folder} learned from {leaked:,} of this run's test images, which would "
                "flatter its figures. Give this run the data.split, data.fold and seed that the student has."
            )
