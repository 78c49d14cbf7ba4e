"""Pretrained PyTorch weights, fetched and converted without PyTorch."""

import functools
import logging
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError, safe_open

from fbp_jax.core.errors import FbpError, listing
from fbp_jax.models import hub
from fbp_jax.models.backbones import find_backbone
from fbp_jax.models.layouts import Layout

log = logging.getLogger("fbp_jax")

_FILE_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")
_BOOKKEEPING = (".num_batches_tracked", ".relative_position_index")  # tensors that are stored but not learned
# Axis orders from a Flax kernel to PyTorch's, by rank.
_TO_TORCH = {2: (1, 0), 4: (3, 2, 0, 1)}

Shapes = dict[tuple[str, ...], tuple[int, ...]]


def fetch_weights(backbone: str, source: str) -> Path:
    """The safetensors file for `source`: "default", a hub name, a file, or a folder holding one."""
    if source == "default":
        hub_name = find_backbone(backbone).hub_name
        if hub_name is None:
            raise FbpError(f"{backbone} has no pretrained weights. Use --config.prior.weights=none.")
        return hub.fetch_checkpoint(hub_name)
    path = Path(source).expanduser()
    if not path.exists() and hub.NAME.fullmatch(source) and path.suffix not in _FILE_SUFFIXES:
        return hub.fetch_checkpoint(source)
    if path.is_dir():
        path /= hub.FILE_NAME
    if not path.is_file():
        raise FbpError(
            f"There are no weights at {path}. Give a safetensors file, a folder that holds {hub.FILE_NAME}, "
            "a hub name such as timm/resnet18.a1_in1k, 'default' or 'none'."
        )
    return path


def load_weights(backbone: str, source: str) -> dict[str, Any]:
    """Float32 variables for the full-size `backbone`. Every tensor is used or named as ignored."""
    path = fetch_weights(backbone, source)
    shapes, layouts = variable_shapes(backbone), find_backbone(backbone).layouts
    try:
        with safe_open(path, "numpy") as file:
            keys = {key for key in file.keys() if not key.endswith(_BOOKKEEPING)}  # noqa: SIM118
            layout = max(layouts, key=lambda each: len(keys & torch_shapes(shapes, each).keys()))
            used = sorted(key for key in keys if not key.startswith(layout.ignored))
            tensors = {key: file.get_tensor(key).astype(np.float32, copy=False) for key in used}
    except (SafetensorError, OSError) as error:
        raise FbpError(
            f"{path} is not a readable safetensors file ({error}). If it is incomplete, delete it and "
            "fetch it again. A .bin or .pth file can run code when loaded, so convert it first, with "
            "safetensors.torch.save_file."
        ) from error
    ignored = [f"{prefix}*" for prefix in layout.ignored if any(key.startswith(prefix) for key in keys)]
    if problems := _mismatches(tensors, torch_shapes(shapes, layout)):
        raise FbpError(f"{path} does not hold weights for {backbone}. Check the model and its size:\n{problems}")
    log.info("Loaded %s from %s%s", backbone, path, f" (ignored: {', '.join(ignored)})" if ignored else "")
    if layout.bgr_kernel:
        tensors[layout.bgr_kernel] = tensors[layout.bgr_kernel][:, ::-1]
    variables = {}
    for name, shape in shapes.items():
        value = np.concatenate([tensors[key] for key in layout.keys(name[1:])])
        variables[name] = np.ascontiguousarray(value.transpose(np.argsort(_torch_axes(name, shape))))
    return unflatten_dict(variables)


@functools.cache
def variable_shapes(backbone: str) -> Shapes:
    """The shape of each variable of the full-size module, by path from its collection down."""
    module = find_backbone(backbone).build()
    variables = jax.eval_shape(lambda: module.init(jax.random.key(0), jnp.zeros((1, 224, 224, 3)), False))
    return {name: value.shape for name, value in flatten_dict(variables).items()}


def torch_shapes(shapes: Shapes, layout: Layout) -> dict[str, tuple[int, ...]]:
    """The keys and shapes that a checkpoint in this layout must have."""
    expected = {}
    for name, shape in shapes.items():
        keys = layout.keys(name[1:])
        rows, *rest = (shape[axis] for axis in _torch_axes(name, shape))
        expected.update(dict.fromkeys(keys, (rows // len(keys), *rest)))
    return expected


def _torch_axes(name: tuple[str, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    return _TO_TORCH[len(shape)] if name[-1] == "kernel" else tuple(range(len(shape)))


def _mismatches(tensors: dict[str, np.ndarray], expected: dict[str, tuple[int, ...]]) -> str:
    kinds = [
        [f"missing: {key}" for key in expected if key not in tensors],
        [f"unused: {key}" for key in sorted(tensors) if key not in expected],
        [
            f"misshapen: {key} is {tensors[key].shape}, not {shape}"
            for key, shape in expected.items()
            if key in tensors and tensors[key].shape != shape
        ],
        [f"not finite: {key}" for key, value in tensors.items() if not np.isfinite(value).all()],
    ]
    return "\n".join(listing(lines, most=5) for lines in kinds if lines)
