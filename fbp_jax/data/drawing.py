"""Cartoon faces, for the demo data, the tests and the benchmark."""

import numpy as np
from PIL import Image, ImageDraw

_SKINS = [(255, 224, 196), (246, 204, 168), (232, 184, 140), (208, 156, 112), (182, 128, 90), (156, 106, 74)]
_HAIRS = [(38, 30, 30), (74, 48, 34), (120, 74, 40), (160, 72, 38), (196, 150, 72), (130, 130, 138)]
_INK = (44, 26, 30)
_WHITE = (255, 255, 255)
_ALONG = np.concatenate([np.linspace(-1, 1, 15), np.linspace(1, -1, 15)])  # there and back
_SAG = 1 - _ALONG**2


def draw_face(
    rng: np.random.Generator,
    size: int = 96,
    *,
    smile: float | None = None,
    eyes: float | None = None,
    glasses: bool | None = None,
) -> Image.Image:
    """A square portrait. `smile` (frown to grin) and `eyes` (narrow to wide) run from 0 to 1.

    Whatever is not given is drawn from `rng`.
    """
    smile = rng.random() if smile is None else smile
    eyes = rng.random() if eyes is None else eyes
    glasses = rng.random() < 0.35 if glasses is None else glasses
    skin, hair = np.array(_SKINS[rng.integers(6)]), np.array(_HAIRS[rng.integers(6)])
    backdrop, shirt = rng.uniform(185, 235, 3), rng.uniform(60, 190, 3)
    hair_length, parting, cheek = (
        rng.choice([0.08, 0.3, 0.46]),
        rng.uniform(-0.1, 0.1),
        rng.uniform(0.29, 0.32),
    )

    # Drawn at twice the size for smooth edges, in units of the picture's side from its centre.
    canvas = Image.new("RGB", (2 * size, 2 * size), _rgb(backdrop))
    pen = ImageDraw.Draw(canvas)
    unit = 2 * size * rng.uniform(0.98, 1.03)
    x0, y0 = size * (1 + rng.uniform(-0.02, 0.02, 2))

    def oval(x: float, y: float, rx: float, ry: float, colour: np.ndarray | tuple, ring: float = 0) -> None:
        box = (x0 + (x - rx) * unit, y0 + (y - ry) * unit, x0 + (x + rx) * unit, y0 + (y + ry) * unit)
        pen.ellipse(box, None if ring else _rgb(colour), _rgb(colour), max(1, round(ring * unit)))

    def band(x: float, y: float, rx: float, upper: float, lower: float, colour: np.ndarray | tuple) -> None:
        """The area between two arcs from (x - rx, y) to (x + rx, y), which sag by `upper` and `lower`."""
        outline = np.stack([x + rx * _ALONG, y + np.repeat([upper, lower], len(_ALONG) // 2) * _SAG], 1)
        pen.polygon((outline * unit + (x0, y0)).ravel().tolist(), _rgb(colour))

    oval(0, (hair_length - 0.46) / 2, cheek + 0.06, (hair_length + 0.46) / 2, hair)
    oval(0, 0.62, 0.44, 0.2, shirt)
    oval(0, 0.38, 0.12, 0.13, skin * 0.85)
    for side in (-1, 1):
        oval(side * cheek, 0.02, 0.04, 0.065, skin * 0.92)
    oval(0, 0.02, cheek, 0.39, skin)
    oval(parting - 0.13, -0.32, 0.17, 0.085, hair)
    oval(parting + 0.13, -0.32, 0.17, 0.075, hair)
    for x in (-0.135, 0.135):
        opening = 0.014 + 0.05 * eyes
        oval(x, -0.075, 0.1, 0.075, skin * 0.76)
        band(x, -0.155, 0.085, -0.04, -0.012, hair * 0.6)
        oval(x, -0.06, 0.056 + 0.024 * eyes, opening + 0.006, _INK)
        oval(x, -0.056, 0.05 + 0.024 * eyes, opening, _WHITE)
        oval(x, -0.058, 0.028 + 0.028 * eyes, opening, _INK)
        oval(x + 0.012, -0.06 - opening / 3, 0.009, opening / 5, _WHITE)
        if glasses:
            oval(x, -0.06, 0.11, 0.092, shirt * 0.6, ring=0.012)
    if glasses:
        band(0, -0.07, 0.035, -0.02, -0.004, shirt * 0.6)
    oval(0, 0.01, 0.03, 0.1, np.minimum(skin * 1.1, 255))
    band(0, 0.095, 0.065, 0.008, 0.045, skin * 0.6)
    corners, width = 0.27 - 0.1 * smile, 0.1 + 0.09 * smile
    upper = -0.065 + 0.085 * smile
    lower = upper + 0.03 + 0.13 * smile**1.5
    band(0, corners, width, upper, lower, (104, 28, 42))
    if smile > 0.5:
        band(0, corners + 0.008, 0.8 * width, upper, upper + 0.08 * (smile - 0.5), _WHITE)
    return canvas.reduce(2)


def _rgb(colour: np.ndarray | tuple) -> tuple[int, ...]:
    return tuple(map(int, colour))
