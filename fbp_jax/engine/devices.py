"""The devices and processes that a job runs on: starting them, and placing arrays on them."""

import functools
import logging
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import compilation_cache
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from threadpoolctl import threadpool_limits

from fbp_jax.core.errors import FbpError
from fbp_jax.core.holds import note_use
from fbp_jax.core.storage import cache_dir
from fbp_jax.engine import cluster

log = logging.getLogger("fbp_jax")

_BFLOAT16_FLAGS = frozenset({"avx512_bf16", "amx_bf16", "bf16"})  # The last is Arm's.
_PIXELS_IN_CACHE = 256 * 256
_WEIGHTS_IN_CACHE = 4_000_000
_read_program = compilation_cache.get_executable_and_time


@functools.cache
def start(*, join: bool = True) -> None:
    """Turn on the compilation cache, join the job's other processes, and insist on the GPU if there is one."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    # XLA's own caches would go into the same folder, and GPU jobs that share them are reported to crash.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    compilation_cache.get_executable_and_time = _read_or_drop_program
    if join and not jax.distributed.is_initialized():
        cluster.join()
    if not is_main():
        log.setLevel(logging.ERROR)
    if on_cpu() and not jax.config.values["jax_platforms"] and cluster.gpus():
        raise FbpError(
            "This machine has an NVIDIA GPU, but JAX cannot use it. Install the CUDA build with "
            '`pip install "jax[cuda12]"` (or `make install CUDA=1`); it needs driver 525 or later, and no '
            "other CUDA on LD_LIBRARY_PATH. To run on the CPU on purpose, set JAX_PLATFORMS=cpu."
        )


def _read_or_drop_program(cache_key: str, *args: Any, **kwargs: Any) -> Any:
    """JAX never replaces a program in its cache, even one that a killed job or a full disk cut short."""
    program = Path(jax.config.values["jax_compilation_cache_dir"] or "", f"{cache_key}-cache")
    note_use(program)
    try:
        return _read_program(cache_key, *args, **kwargs)
    except Exception:  # The kind depends on the compression, and on where the file ends.
        program.unlink(missing_ok=True)
        return None, None


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def is_main() -> bool:
    """Whether this is the one process that writes."""
    return jax.process_index() == 0


def largest(value: Any) -> np.ndarray:
    """The element-wise largest of whole numbers or flags over all processes, each of which must call this."""
    value = np.asarray(value, np.int32)
    return multihost_utils.process_allgather(value).max(0) if jax.process_count() > 1 else value


def on_main(action: Callable[[], object]) -> None:
    """Run `action` on the main process while the others wait. If it fails, they all stop."""
    failed = True
    try:
        if is_main():
            action()
        failed = False
    finally:
        anyone_failed = largest(failed)
    if anyone_failed:
        raise FbpError("The main process stopped; its message says why.")


@functools.cache
def has_bfloat16() -> bool:
    """Whether the device has instructions for bfloat16 products: a TPU, a GPU since Ampere, or some CPUs."""
    if on_cpu():
        description = Path("/proc/cpuinfo")  # Linux alone has it.
        return description.exists() and not _BFLOAT16_FLAGS.isdisjoint(description.read_text().split())
    return jax.default_backend() == "tpu" or float(getattr(jax.local_devices()[0], "compute_capability", 0)) >= 8


def training_dtype(precision: str) -> Any:
    """What networks compute in while they train. All diffusion arithmetic is on float32 arrays."""
    if precision != "auto":
        return jnp.dtype(precision)
    return jnp.dtype("bfloat16" if has_bfloat16() and not on_cpu() else "float32")


def one_blas_thread() -> AbstractContextManager:
    """Keep NumPy's and SciPy's linear algebra to one thread, since on busy cores several mostly wait for each other."""
    import scipy.linalg  # noqa: F401  SciPy brings its own BLAS, and only a loaded one is limited.

    return threadpool_limits(1, "blas")


def inference_batch() -> int:
    """Images a call, over all devices."""
    return (8 if on_cpu() else 64) * jax.device_count()


def in_pieces(function: Callable[[Any, jax.Array], Any], variables: Any, images: jax.Array) -> Any:
    """`function(variables, images)`, for a network that treats each image alone.

    A CPU takes a few images at a time if that lets the weights and activations both stay in its cache.
    """
    if not on_cpu() or jax.device_count() > 1 or sum(x.size for x in jax.tree.leaves(variables)) > _WEIGHTS_IN_CACHE:
        return function(variables, images)
    piece = math.gcd(len(images), 2 ** max(0, int(math.log2(_PIXELS_IN_CACHE / images[0, ..., 0].size))))
    pieces = jax.lax.map(functools.partial(function, variables), images.reshape(-1, piece, *images.shape[1:]))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), pieces)


def check_batch_size(batch_size: int) -> None:
    count = jax.device_count()
    if batch_size % count:
        below = batch_size // count * count
        fitting = " or ".join(str(size) for size in (below, below + count) if size)
        raise FbpError(
            f"batch_size={batch_size} is the batch of all {count} devices together, and does not divide "
            f"among them. Use a multiple of {count}, such as {fitting}."
        )


def sharding(axis: int | None = None) -> NamedSharding:
    """Split along this axis over all devices; with none, a whole copy on each."""
    spec = PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, "batch")
    in_process_order = sorted(jax.devices(), key=lambda device: device.process_index)
    return NamedSharding(Mesh(np.array(in_process_order), ("batch",)), spec)


def own_share(rows: np.ndarray) -> np.ndarray:
    """This process's part of the last axis."""
    return np.split(rows, jax.process_count(), axis=-1)[jax.process_index()]


def place(tree: Any, axis: int | None = None) -> Any:
    """Put host arrays on the devices: whole, or, with an axis, as this process's share along it."""
    where = sharding(axis)
    if jax.process_count() == 1:
        return jax.device_put(tree, where)
    return jax.tree.map(lambda x: jax.make_array_from_process_local_data(where, np.asarray(x)), tree)


def replicating(function: Callable) -> Callable:
    """`function` compiled so that every process can read its whole result."""
    return jax.jit(function, out_shardings=sharding(), compiler_options=options())


def options() -> dict[str, Any]:
    """XLA's options for this platform."""
    return {"xla_cpu_prefer_vector_width": 512} if on_cpu() else {}
