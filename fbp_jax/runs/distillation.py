"""`fbp distil`: a run's backbone is replaced by a small one that it teaches. The rest is an ordinary run."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fbp_jax.core import cache
from fbp_jax.core.errors import FbpError
from fbp_jax.data.images.photos import find_photos
from fbp_jax.engine import devices
from fbp_jax.models.weights import fetch_weights
from fbp_jax.runs.run import Run
from fbp_jax.runs.teacher import Teacher
from fbp_jax.runs.training import run_training, warn_of
from fbp_jax.runs.workdir import data_path
from fbp_jax.settings.config import flatten, reads_photos
from fbp_jax.settings.presets import STUDENT
from fbp_jax.settings.resolve import resolve

log = logging.getLogger("fbp_jax")

_INHERITED = ("data.", "seed", "miniature", "prior.raters")
_CHANGEABLE = (
    *("augment.", "batch_size", "checkpoint_seconds", "name", "precision", "seed"),
    *("data.image_size", "data.resident_mb", "data.val_share"),
    *("prior.backbone", "prior.epochs", "prior.learning_rate", "prior.optimizer", "prior.schedule", "prior.weight"),
)


@cache.job()
def distil(
    run: Run,
    workdir: str | Path,
    *,
    unrated: Sequence[str | Path] = (),
    overrides: Mapping[str, Any] | None = None,
) -> Run:
    """Teach a small network from a run, as `fbp distil` does. Called again, it resumes.

    Args:
        run: The teacher: a run of the panel method, whose data is where it was.
        workdir: The student's folder.
        unrated: More photos, or folders of them, for the teacher to label.
        overrides: The student's values by dotted key, such as `{"prior.backbone": "resnet18"}`.
    """
    folder, overrides = Path(workdir).expanduser().absolute(), dict(overrides or {})
    run.require_ratings()
    if run.config.prior.kind != "ridge" or run.config.prior.teacher:
        raise FbpError("Only a run of --method panel can teach, and not one that was itself distilled.")
    if not reads_photos(run.config):
        raise FbpError("This run was trained on a file of features, so it has no backbone to teach with.")
    run.config.data.path = data_path(run)
    if folder.exists() and folder.samefile(run.folder):
        raise FbpError("--workdir is the teacher's own folder. The student needs another.")
    if fixed := [key for key in overrides if not key.startswith(_CHANGEABLE)]:
        raise FbpError(f"A student keeps its teacher's data and method, so {fixed[0]} cannot be set.")
    photos = [os.path.abspath(path) for path in find_photos(unrated)]
    if unrated and not photos:
        raise FbpError(f"There are no photos in {', '.join(map(str, unrated))}.")
    config = _student_config(run, folder, overrides)
    devices.start()
    teacher = Teacher(run, config, photos)
    config.prior.teacher = teacher.identity
    taught = run_training(config, folder, teacher=teacher)
    warn_of(taught)
    return taught


def _student_config(run: Run, folder: Path, overrides: dict[str, Any]) -> ConfigDict:
    values = {key: value for key, value in flatten(run.config).items() if key.startswith(_INHERITED)} | STUDENT
    if len(run.splits) > 1:  # Teaching a student for every fold would take too long, so the first alone tests it.
        values["data.fold"] = 1
    if run.config.miniature:
        values |= {"prior.weights": "none", "data.image_size": run.config.data.image_size}
    config = resolve("own", overrides=values | overrides)
    if "prior.backbone" in overrides or config.prior.weights != "default":
        return config
    if (folder / "run.json").exists():
        config.prior.backbone = Run(folder).config.prior.backbone
        return config
    try:
        fetch_weights(config.prior.backbone, "default")
    except FbpError:
        log.warning("MobileViT's pretrained weights could not be had, so the student is a ResNet18.")
        config.prior.backbone = "resnet18"
    return config
