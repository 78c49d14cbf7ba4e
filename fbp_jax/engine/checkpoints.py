"""Trees of arrays on disk, through orbax. They are stored whole, so any number of devices can read them."""

import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from fbp_jax.core.errors import FbpError


def _checkpointer() -> ocp.Checkpointer:
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone)


def save(path: Path, tree: Any) -> None:
    """Write `path`, which exists only once it is complete. Call it from one process."""
    partial = path.with_name(f".{path.name}.partial").absolute()
    tree = jax.tree.map(np.asarray, jax.device_get(tree))
    shutil.rmtree(partial, ignore_errors=True)
    try:
        partial.mkdir(parents=True)
        # When the disk or a quota runs out under orbax, its threads print a traceback each. So try the room first.
        (partial / "room").write_bytes(bytes(2**20 + sum(leaf.nbytes for leaf in jax.tree.leaves(tree))))
        (partial / "room").unlink()
        _checkpointer().save(partial / "tree", tree)
        if (mark := partial / "tree" / "commit_success.txt").exists():
            mark.write_bytes(b"")  # Orbax writes the folder's whole path there, which a shared model must not tell.
        (partial / "tree").rename(path)
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
        reason = str(error).partition(" [")[0]
        raise FbpError(
            f"Could not write the checkpoint {path}: {reason}\n"
            "Earlier checkpoints are intact. Free some space, then run the same command to go on."
        ) from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def restore(path: Path) -> Any:
    """Nested dicts of NumPy arrays."""
    try:
        return _checkpointer().restore(path.absolute())
    except Exception as error:  # Orbax and TensorStore raise many kinds, down to the base class.
        raise FbpError(f"The checkpoint {path} is damaged or incomplete: {str(error).partition(' [')[0]}") from error


def latest_step(folder: Path) -> int:
    """The last step saved in `folder`, or 0."""
    return max((int(path.name) for path in folder.glob("[0-9]*")), default=0)


def save_step(folder: Path, step: int, tree: Any) -> None:
    """Save a step, and only then drop the older ones."""
    save(folder / str(step), tree)
    for other in folder.iterdir():
        if other.name != str(step):
            shutil.rmtree(other, ignore_errors=True)
