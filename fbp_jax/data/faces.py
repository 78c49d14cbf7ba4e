"""Finding frontal faces with OpenCV's Haar cascade, from large to small."""

import queue
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

_WINDOW = 20  # the cascade's own size, in pixels
_SMALLEST = 1 / 32  # of the picture's short side
_RIVAL = 0.5  # a face under this share of the largest one's size is background
_MIN_HITS = 12

# A cascade holds state while it runs and is slow to load, so threads borrow and return them.
_idle_cascades: queue.SimpleQueue[Any] = queue.SimpleQueue()


class Face(NamedTuple):
    """A square from brow to chin: its centre and side, in pixels."""

    x: float
    y: float
    size: float


def find_faces(photo: Image.Image) -> list[Face]:
    """The largest face, then any others of at least half its size."""
    grey = photo.convert("L")
    faces: list[Face] = []
    largest = float(min(grey.size))
    smallest = max(_WINDOW, max(min(grey.size), max(grey.size) / 3) * _SMALLEST)
    while largest > smallest:
        low = max(largest / 2, smallest)
        for candidate in _candidates(grey, low, largest):
            if not any(_overlap(candidate, face) for face in faces) and (face := _confirm(grey, candidate)):
                faces.append(face)
                smallest = max(smallest, face.size * _RIVAL)
        largest = low
    faces.sort(key=lambda face: -face.size)
    return [face for face in faces if face.size >= faces[0].size * _RIVAL]


def _overlap(one: Face, other: Face) -> bool:
    return max(abs(one.x - other.x), abs(one.y - other.y)) < max(one.size, other.size) / 2


def _candidates(grey: Image.Image, low: float, high: float) -> list[Face]:
    scale = _WINDOW / low
    small = grey.resize((round(grey.width * scale), round(grey.height * scale)), Image.Resampling.BOX)
    hits = _scan(np.asarray(small), _WINDOW, high * scale, step=1.12) / scale
    found: list[Face] = []
    for hit in hits:
        if not any(_overlap(Face(*hit), face) for face in found):
            found.append(Face(*hit))
    return found


def _confirm(grey: Image.Image, face: Face) -> Face | None:
    half = 0.8 * face.size
    box = (round(face.x - half), round(face.y - half), round(face.x + half), round(face.y + half))
    patch = grey.crop(box).resize((80, 80), Image.Resampling.BILINEAR)
    hits = _scan(np.asarray(patch), 40, 66, step=1.1)
    if len(hits) < _MIN_HITS:
        return None
    x, y, size = hits.mean(0) * (box[2] - box[0]) / 80
    return Face(float(box[0] + x), float(box[1] + y), float(size))


def _scan(grey: np.ndarray, low: float, high: float, step: float) -> np.ndarray:
    """[hits, 3] the centre and side of every window, `low` to `high` pixels wide, that the cascade passes."""
    import cv2

    try:
        cascade = _idle_cascades.get_nowait()
    except queue.Empty:
        folder = Path(cv2.__file__).parent / "data"
        cascade = cv2.CascadeClassifier(str(folder / "haarcascade_frontalface_alt2.xml"))
    boxes = cascade.detectMultiScale(grey, step, 0, minSize=(int(low),) * 2, maxSize=(int(high),) * 2)
    _idle_cascades.put(cascade)
    # OpenCV's own threads report in no fixed order.
    left, top, side, _ = np.unique(np.reshape(boxes, (-1, 4)), axis=0).T
    return np.stack([left + side / 2, top + side / 2, side], axis=1)
