"""Finding frontal faces with OpenCV's Haar cascade, from large to small.

Each octave of face sizes is searched on the smallest copy that can show it. A lead from that search
counts once a close look passes many windows around it.
"""

import queue
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from fbp_jax.data.images.photos import Box, cut_out

_WINDOW = 20  # the cascade's own size, in pixels
_SMALLEST = 1 / 32  # of the picture's short side
_RIVAL = 0.5  # a face under this share of the largest one's size is background
# Windows that a close look must pass. Small faces need more, as a picture has more places to mistake for one.
_HITS_LARGE, _HITS_SMALL = 8, 16
_TILTS = (-20, 20)  # degrees; the cascade itself copes with about 15

# A cascade holds state while it runs and is slow to load, so threads borrow and return them.
_idle_cascades: queue.SimpleQueue[Any] = queue.SimpleQueue()


class Face(NamedTuple):
    """A square from forehead to chin: its centre and side, in pixels."""

    x: float
    y: float
    size: float

    def square(self, times: float) -> Box:
        reach = times * self.size / 2
        return self.x - reach, self.y - reach, self.x + reach, self.y + reach

    def overlaps(self, other: "Face") -> bool:
        return max(abs(self.x - other.x), abs(self.y - other.y)) < max(self.size, other.size) / 2


def find_faces(photo: Image.Image) -> list[Face]:
    """The largest face, then any others of at least half its size."""
    grey = photo.convert("L")
    side = max(min(grey.size), max(grey.size) / 4)  # bounds the work on a long strip
    faces = _search(grey, max(_WINDOW, side * _SMALLEST), tilt=0)
    for tilt in _TILTS:
        faces = faces or _search(grey, max(_WINDOW, side / 8), tilt)
    faces.sort(key=lambda face: -face.size)
    return [face for face in faces if face.size >= faces[0].size * _RIVAL]


def steady(photo: Image.Image, face: Face) -> Face:
    """A box that is fit to crop by: the mean of a dense search, over more sizes, around a found face."""
    grey = photo.convert("L")
    for _ in range(2):
        hits = _scan(grey, face.square(1.8), 0.65 * face.size, 1.5 * face.size, 0, step=1.04, fine=True)
        if len(hits) < _HITS_SMALL:  # a tilted face
            break
        face = Face(*hits.mean(0).tolist())
    return face


def _search(grey: Image.Image, smallest: float, tilt: float) -> list[Face]:
    faces: list[Face] = []
    high = 1.1 * min(grey.size)
    while high > smallest:
        low = max(high / 2, smallest)
        for lead in _leads(grey, low, high, tilt):
            if not any(map(lead.overlaps, faces)) and (face := _confirm(grey, lead, tilt)):
                faces.append(face)
                smallest = max(smallest, face.size * _RIVAL)
        high = low
    return faces


def _leads(grey: Image.Image, low: float, high: float, tilt: float) -> list[Face]:
    """The mean of each cluster of hits from `low` to `high` pixels wide, the best supported first."""
    margin = 0.15 * low  # so that a face may touch the border
    box = (-margin, -margin, grey.width + margin, grey.height + margin)
    hits = _scan(grey, box, low, high, tilt, step=1.12, fine=low > min(grey.size) / 2)
    clusters = []
    while len(hits):
        near = np.abs(hits - hits[0]).max(1) < 0.4 * hits[0, 2]
        clusters.append(hits[near])
        hits = hits[~near]
    return [Face(*cluster.mean(0).tolist()) for cluster in sorted(clusters, key=len, reverse=True)]


def _confirm(grey: Image.Image, face: Face, tilt: float) -> Face | None:
    """The mean of the hits around a lead, taken again if it moved, or None if they are few."""
    for _ in range(4):
        hits = _scan(grey, face.square(1.5), 0.75 * face.size, 1.35 * face.size, tilt, step=1.1, fine=True)
        if len(hits) < 3:
            return None
        before, face = face, Face(*hits.mean(0).tolist())
        if np.abs(np.subtract(face, before)).max() < 0.04 * face.size:
            break
    needed = _HITS_LARGE if face.size > min(grey.size) / 2 else _HITS_SMALL
    return face if len(hits) >= needed else None


def _scan(grey: Image.Image, box: Box, low: float, high: float, tilt: float, *, step: float, fine: bool) -> np.ndarray:
    """[hits, 3] centre and side of the windows in `box`, `low` to `high` wide, that the cascade passes."""
    import cv2

    # OpenCV skips every other position until the window is twice its own size.
    window = 2 * _WINDOW if fine else _WINDOW
    scale = window / low
    corner, extent = np.array(box[:2]), np.subtract(box[2:], box[:2])
    size = np.rint(extent * scale).astype(int)
    patch = cut_out(grey, box, tuple(size.tolist()), Image.Resampling.BILINEAR)
    turn = cv2.getRotationMatrix2D((size / 2).tolist(), tilt, 1)
    if tilt:
        patch = cv2.warpAffine(patch, turn, size.tolist(), borderMode=cv2.BORDER_REPLICATE)
    try:
        cascade = _idle_cascades.get_nowait()
    except queue.Empty:
        folder = Path(cv2.__file__).parent / "data"
        cascade = cv2.CascadeClassifier(str(folder / "haarcascade_frontalface_alt2.xml"))
    found = cascade.detectMultiScale(patch, step, 0, minSize=(window,) * 2, maxSize=(int(high * scale),) * 2)
    _idle_cascades.put(cascade)
    found = np.unique(np.reshape(found, (-1, 4)), axis=0)  # OpenCV's threads report in no fixed order
    centres = (found[:, :2] + found[:, 2:] / 2 - turn[:, 2]) @ turn[:, :2]
    return np.column_stack([corner + centres * extent / size, found[:, 2] / scale])
