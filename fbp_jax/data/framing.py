"""Showing the network each face as the training images showed theirs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from fbp_jax.data.faces import Face, find_faces
from fbp_jax.data.photos import open_photo, with_detail
from fbp_jax.errors import FbpError


@dataclass(frozen=True)
class Framing:
    """Where the face belongs in the picture. The defaults are a square portrait."""

    faces: bool = True  # False for pictures of other things, which are never cropped
    aspect: float = 1.0  # width / height, before the resize to a square
    face_size: float = 0.6  # as a share of the width
    face_x: float = 0.5  # the face's centre, as shares of the width and height
    face_y: float = 0.53


@dataclass(frozen=True)
class Framed:
    pixels: np.ndarray  # [size, size, 3] uint8
    warning: str = ""


def learn_framing(paths: Sequence[str]) -> Framing:
    """The typical framing of an even sample of these images."""
    seen, readable = [], 0
    for row in np.linspace(0, len(paths) - 1, min(len(paths), 64)).astype(int):
        try:
            photo = open_photo(paths[row])
        except FbpError:
            continue
        readable += 1
        width, height = photo.size
        seen += [(width / height, f.size / width, f.x / width, f.y / height) for f in find_faces(photo)[:1]]
    if len(seen) <= readable / 2:
        return Framing(faces=False)
    typical = Framing(True, *np.median(seen, axis=0).round(4).tolist())
    return typical if typical.face_size > 0.4 else Framing()


def frame(photo: Image.Image, size: int, framing: Framing | None) -> Framed:
    """The network's input for an opened photo. With no `framing`, the whole of it."""
    warning = ""
    if framing is not None and framing.faces:
        faces = find_faces(photo)
        if not faces:
            warning = "no face found"
        elif faces[0].size / photo.width < framing.face_size / 1.5:
            photo = photo.crop(_box(faces[0], framing))
    photo = with_detail(photo, size / min(photo.size))
    return Framed(np.asarray(photo.resize((size, size), Image.Resampling.BICUBIC)), warning)


def _box(face: Face, framing: Framing) -> tuple[float, float, float, float]:
    width = face.size / framing.face_size
    height = width / framing.aspect
    left, top = face.x - framing.face_x * width, face.y - framing.face_y * height
    return left, top, left + width, top + height
