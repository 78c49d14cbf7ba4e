"""How small a face may be before cropping to it beats the whole picture, on SCUT-FBP5500 pasted into scenes.

python -m benchmarks.face_size SCUT-FBP5500_v2
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import fbp_jax
from fbp_jax.core.sheets import write_csv
from fbp_jax.data.ratings.read import read_dataset

_IMAGES = 500
_FACE = 0.7  # of a SCUT-FBP5500 photo's side
_SHARES = (0.7, 0.45, 0.33, 0.25, 0.15)


def in_scene(photo: Image.Image, share: float, rng: np.random.Generator) -> Image.Image:
    """The photo at a random place among coloured patches, with its face spanning `share` of the side."""
    side = round(photo.width * _FACE / share)
    scene = Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).resize((side, side))
    scene.paste(photo, tuple(rng.integers(side - photo.width + 1, size=2).tolist()))
    return scene


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    data, rng = read_dataset(parser.parse_args().data.absolute()), np.random.default_rng(0)
    data = data.take(rng.permutation(len(data))[:_IMAGES])
    print("| Face, as a share of the side | Pearson, whole | Pearson, cropped |\n| --- | --- | --- |")
    for share in _SHARES:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for place, path in enumerate(data.paths):
                in_scene(Image.open(path), share, rng).save(folder / f"{place}.jpg", quality=95)
            rows = ({"image": f"{place}.jpg", "mean": mean} for place, mean in enumerate(data.scores.tolist()))
            write_csv(table := folder / "ratings.csv", ["image", "mean"], rows)
            runs = (
                fbp_jax.train(data=table, workdir=folder / str(crop), overrides={"data.frame_faces": crop})
                for crop in (False, True)
            )
            print(f"| {share} |", *(f"{run.metrics['model']['pearson']:.3f} |" for run in runs), flush=True)


if __name__ == "__main__":
    main()
