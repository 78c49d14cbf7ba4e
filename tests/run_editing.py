"""Turning a copy of a finished run into another kind of run, without training."""

import json
import shutil

import numpy as np

import fbp_jax
from fbp_jax.core.dataset import Dataset, Scale
from fbp_jax.core.outputs import HeldOut
from fbp_jax.core.storage import write_arrays, write_json
from fbp_jax.maths import metrics


def copy_run(run, folder):
    shutil.copytree(run.folder, folder, ignore=shutil.ignore_patterns("checkpoint", "tensorboard"))
    return fbp_jax.load(folder)


def edit_json(path, edit):
    content = json.loads(path.read_bytes())
    edit(content)
    write_json(path, content)


def single_votes(labels, names, **columns):
    values = np.arange(1.0, len(names) + 1)
    files = np.array([f"{row}.jpg" for row in range(len(labels))])
    votes = np.eye(len(names), dtype=np.float32)[labels]
    fields = {"files": files, "paths": files, "votes": votes, "labels": labels, "scores": values[labels]}
    return Dataset("ratings", Scale(tuple(names), tuple(values)), **fields | columns)


def rewrite_run(run, data, score, held_out):
    """The run as if it had `data`, predicted `score` with no intervals, and tested on its first rows."""
    rows, classes = np.arange(len(data)), len(data.scale)
    probs = np.exp(-((score[:, None] - data.scale.values) ** 2))
    probs /= probs.sum(1, keepdims=True)
    test, known = rows[:held_out], rows[held_out:]
    outputs = {name: probs[test] for name in ("probs", "prior_probs", "before", "after")}
    outputs |= {"score": score[test], "prior_score": score[test], "rows": test, "majority": 0 * test}
    outputs["unit"] = test
    found = {
        "evaluated_on": "test" if held_out else "nothing",
        "reliability": None,
        "matrix_at_inference": False,
        "diffusion_weight": 0.0,
        "transition": np.eye(classes).tolist(),
        "transition_mean_diagonal": 1.0,
    }
    data.save(run.folder / "dataset.npz")
    write_json(
        run.folder / "metrics.json",
        found | (metrics.summarise(data.take(test), HeldOut(**outputs)) if held_out else {}),
    )
    write_arrays(run.folder / "outputs.npz", outputs if held_out else {"rows": test})
    write_arrays(run.folder / "out_of_fold.npz", {"rows": known, "probs": probs[known], "score": score[known]})
    write_arrays(run.folder / "units.npz", {"unit": rows})
    write_arrays(run.folder / "split.npz", {"final.train": known, "final.val": rows[:0], "final.test": test})
    edit_json(run.folder / "run.json", lambda r: r.update(classes=data.scale.names, values=data.scale.values))
    return fbp_jax.load(run.folder)
