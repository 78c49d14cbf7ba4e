"""The default recipe on small, noisy or casual data, made from SCUT-FBP5500.

python -m benchmarks.own_data SCUT-FBP5500_v2
"""

import argparse
import io
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

import fbp_jax
from fbp_jax.core.dataset import Dataset
from fbp_jax.core.sheets import write_csv
from fbp_jax.data.images.faces import find_faces
from fbp_jax.data.ratings.read import read_dataset

_SNAPSHOTS = 1400
_ALTERED = 100

Votes = Sequence[Sequence[float]]  # each image's ratings


def recompress(photo: Image.Image, quality: int) -> Image.Image:
    photo.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(buffer)


def in_scene(photo: Image.Image, rng: np.random.Generator, degrees: float = 0) -> Image.Image:
    """The photo at a random size and place, on a background of coloured patches."""
    scene = Image.fromarray(rng.integers(256, size=(6, 8, 3), dtype=np.uint8)).resize((1200, 900))
    side = int(rng.integers(200, 600))
    turned = photo.convert("RGBA").resize((side, side)).rotate(degrees, Image.Resampling.BICUBIC)
    scene.paste(turned, (int(rng.integers(1200 - side)), int(rng.integers(900 - side))), turned)
    return scene


def snapshot(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A scene with a random tilt, light, colour, focus and compression."""
    photo = in_scene(photo, rng, rng.uniform(-20, 20))
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        photo = enhancer(photo).enhance(rng.uniform(0.6, 1.3))
    return recompress(photo.filter(ImageFilter.GaussianBlur(rng.uniform(0, 2))), int(rng.integers(30, 95)))


def brow_to_chin(photo: Image.Image) -> Image.Image:
    x, y, size = next(iter(find_faces(photo)), (photo.width / 2, photo.height / 2, 0.7 * photo.width))
    return photo.crop((x - 0.4 * size, y - 0.3 * size, x + 0.4 * size, y + 0.55 * size))


_CHANGES: dict[str, Callable[[Image.Image, np.random.Generator], Image.Image]] = {
    "None": lambda photo, _: photo,
    "JPEG at quality 75": lambda photo, _: recompress(photo, 75),
    "JPEG at quality 30": lambda photo, _: recompress(photo, 30),
    "Half the size": lambda photo, _: photo.reduce(2),
    "Mirrored": lambda photo, _: photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "Grey": lambda photo, _: photo.convert("L"),
    "Blurred by 3 pixels": lambda photo, _: photo.filter(ImageFilter.GaussianBlur(3)),
    "Cut from brow to chin": lambda photo, _: brow_to_chin(photo),
    "In a wide scene": in_scene,
    "In a wide scene, tilted by 20 degrees": lambda photo, rng: in_scene(photo, rng, 20),
    "Upside down": lambda photo, _: photo.rotate(180),
}


def train(folder: Path, paths: Sequence[str], column: str, votes: Votes, known: int) -> fbp_jax.Run:
    """A default run on the first `known` images, tested on the rest."""
    rows = (
        {"image": path, column: rating, "split": "train" if place < known else "test"}
        for place, (path, ratings) in enumerate(zip(paths, votes, strict=True))
        for rating in ratings
    )
    folder = Path(tempfile.mkdtemp(dir=folder))
    write_csv(folder / "ratings.csv", ["image", column, "split"], rows)
    return fbp_jax.train(data=folder / "ratings.csv", workdir=folder / "run")


def runs(data: Dataset, folder: Path, rng: np.random.Generator) -> Iterator[tuple[str, fbp_jax.Run]]:
    votes = [rng.permutation(np.repeat([1, 2, 3, 4, 5], counts.astype(int))).tolist() for counts in data.votes]
    paths = data.paths.tolist()
    casual = [str(folder / f"{place}.jpg") for place in range(_SNAPSHOTS)]
    for source, target in zip(paths, casual, strict=False):
        snapshot(Image.open(source), rng).save(target, quality=95)
    means = [[round(25 * (score - 1), 2)] for score in data.scores]
    for known, name, photos, column, ratings in (
        (100, "60 votes", paths, "rating", votes),
        (300, "One yes or no", paths, "label", [[int(each[0] > 3)] for each in votes]),
        (800, "1 to 20 votes", paths, "rating", [each[: rng.integers(1, 21)] for each in votes]),
        (800, "Means from 0 to 100, in ten bins", paths, "mean", means),
        (800, "60 votes, on snapshots", casual, "rating", votes[:_SNAPSHOTS]),
        (800, "60 votes", paths, "rating", votes),
    ):
        yield f"{known} | {name}", train(folder, photos, column, ratings, known)


def altered(run: fbp_jax.Run, data: Dataset, rng: np.random.Generator) -> Iterator[str]:
    photos, original = [Image.open(path).convert("RGB") for path in data.paths], None
    for name, change in _CHANGES.items():
        made = run.predict([change(photo, rng) for photo in photos])
        score, low, high = np.array([(p.score, p.score_low, p.score_high) for p in made], float).T
        original = score if original is None else original
        moved, covered = score - original, (low <= data.scores) & (data.scores <= high)
        yield (
            f"| {name} | {moved.mean():+.2f} | {np.abs(moved).mean():.2f} | {np.corrcoef(score, data.scores)[0, 1]:.2f}"
            f" | {100 * covered.mean():.0f} | {100 * np.mean([bool(p.warning) for p in made]):.0f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    data, rng = read_dataset(parser.parse_args().data.absolute()), np.random.default_rng(0)
    data = data.take(rng.permutation(len(data)))
    print("| Training images | Ratings | Majority class, % | Prior alone, % | Accuracy, % | Pearson |", end=" ")
    print("Calibration error | Covers, % |\n" + "| --- " * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name, run in runs(data, Path(folder), rng):
            model, prior = run.metrics["model"], run.metrics["prior"]
            shares = (run.metrics["majority_accuracy"], prior["accuracy"], model["accuracy"])
            print(f"| {name} | " + " | ".join(f"{100 * share:.1f}" for share in shares), end=" | ")
            print(f"{model['pearson']:.3f} | {model['ece']:.3f} | {100 * model['coverage']:.1f} |", flush=True)
        print("\n| Change | Mean shift | Mean size of the shift | Pearson | Covers, % | Warned, % |")
        print("| --- " * 6 + "|", *altered(run, data.take(np.arange(len(data))[-_ALTERED:]), rng), sep="\n")


if __name__ == "__main__":
    main()
