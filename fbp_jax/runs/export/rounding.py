"""Rounding a layer's weights to int8, with a step for each output.

An x86 CPU without VNNI adds each two neighbouring products of uint8 and int8 in 16 bits. So that this cannot
overflow, no two neighbouring weights sum to more than 128 steps.
"""

import numpy as np

_BLOCK = 64  # rows whose errors are passed on in one product
_DAMPING = 0.1  # of the inputs' mean variance, since new inputs vary in more ways than the few that were seen


def round_weights(
    kernel: np.ndarray, inputs: np.ndarray, finest: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """A kernel [C, F] as whole numbers, and its steps [F], none of which is under `finest`.

    Rows are rounded in turn. Each makes up for the errors of those before it, as far as its input goes together
    with theirs in `inputs` [N, C] (GPTQ: Frantar et al., 2023).
    """
    largest = np.maximum(np.abs(kernel).max(0), np.abs(kernel[:-1:2] + kernel[1::2]).max(0))
    steps = np.maximum(largest / 127, finest + 1e-20).astype(np.float32)
    exact, shares = kernel / steps, _shares(inputs)
    whole, errors = np.zeros_like(exact), np.zeros_like(exact)
    for start in range(0, len(exact), _BLOCK):
        block = slice(start, start + _BLOCK)
        for row, wanted in enumerate(exact[block] + shares[block, :start] @ errors[:start], start):
            found = np.rint(wanted + shares[row, start:row] @ errors[start:row])
            if row % 2:
                found = found.clip(-128 - whole[row - 1], 128 - whole[row - 1])
            whole[row] = found.clip(-127, 127)
            errors[row] = exact[row] - whole[row]
    return whole.astype(np.int8), steps


def _shares(inputs: np.ndarray) -> np.ndarray:
    """[C, C] at [i, j], for j < i, how much of row j's error row i should take on."""
    inputs = inputs / (np.linalg.norm(inputs, axis=1, keepdims=True) + 1e-20)
    moments = inputs.T @ inputs
    moments[np.diag_indices_from(moments)] += _DAMPING * len(inputs) / len(moments)
    factor = np.linalg.cholesky(moments[::-1, ::-1])[::-1, ::-1]
    return np.ascontiguousarray((factor / factor.diagonal()).T)
