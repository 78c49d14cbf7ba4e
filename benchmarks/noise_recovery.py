"""How near each estimate of the matrix comes to the demo raters' known noise: `python -m benchmarks.noise_recovery`.

The truth is the chance that one vote says k when the face's class is i. The estimates that count a prior's
predictions aim at it when each label is one vote. The estimate from votes needs several an image.
"""

import tempfile
from pathlib import Path

import numpy as np

from fbp_jax.data.demo import demo_truth
from fbp_jax.runs.training import run_training
from fbp_jax.settings.resolve import resolve

_CASES = (("identity", 1), ("in_sample", 1), ("out_of_fold", 1), ("votes", 0))


def main() -> None:
    truth = demo_truth().transition
    print(f"The true mean diagonal is {truth.diagonal().mean():.3f}.\n")
    print("| Estimate | Votes an image | Mean diagonal | Mean absolute error | Largest error |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for estimate, votes in _CASES:
            settings = {"correction.estimate": estimate, "data.votes_per_image": votes, "diffusion.max_steps": 5}
            config = resolve("demo", method="diffusion", overrides=settings)
            found = np.array(run_training(config, Path(folder, estimate), Path(folder, "shared")).metrics["transition"])
            figures = (found.diagonal().mean(), np.abs(found - truth).mean(), np.abs(found - truth).max())
            print(f"| `{estimate}` | {votes or 'all'} | " + " | ".join(f"{x:.3f}" for x in figures) + " |")


if __name__ == "__main__":
    main()
