"""`fbp export`: a run's model alone, as an ONNX file or as a folder. Neither holds a vote, a rater's name or a path."""

import importlib.util
from pathlib import Path

from fbp_jax.core.errors import FbpError
from fbp_jax.runs.run import Run

PRECISIONS = ("int8", "float32")


def export(run: Run, out: str | Path, *, precision: str | None = None) -> Path:
    """Write a file for ONNX Runtime if `out` ends in .onnx, and otherwise a run's folder that only predicts.

    An ONNX file's `precision` is "int8", the default, or "float32". Only an earlier export is ever replaced.
    """
    path = Path(out).expanduser()
    if precision not in (None, *PRECISIONS):
        raise FbpError(f"--precision must be one of {', '.join(PRECISIONS)}, not {precision!r}.")
    if path.suffix.lower() == ".onnx":
        if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
            raise FbpError('Writing ONNX needs onnx and onnxruntime. Install them with: pip install "fbp-jax[export]"')
        from fbp_jax.runs.export.onnx_file import write_onnx

        write_onnx(run, path, quantised=precision != "float32")
    elif path.suffix[1:].isalpha() and not path.is_dir():
        raise FbpError(f"--out needs FILE.onnx or a folder's name. There is no export to {path.suffix}.")
    elif precision:
        raise FbpError("--precision is for --out FILE.onnx. A folder keeps the run's own weights.")
    else:
        from fbp_jax.runs.export.shared_folder import write_folder

        write_folder(run, path)
    return path
