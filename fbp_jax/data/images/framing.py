"""Showing the network each face as the training images showed theirs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from fbp_jax.core.errors import FbpError
from fbp_jax.data.images.faces import Face, find_faces, steady
from fbp_jax.data.images.photos import cut_out, open_photo, with_detail

_SAMPLE = 64
_WIDE_SCENE = 0.33  # a face under this share of the long side
_TOO_SMALL = 0.25  # Likewise. For faces smaller than this, a crop scores better than the whole picture.
_RAMP = 0.4  # from whole to fully cropped, as a share of the slack
_SLIDE = 0.08  # how far a crop moves, as a share of its side, to avoid padding
_SMALL_FACE = 48  # pixels
_FILTER_REACH = 6  # how far beyond a crop its resizing may read, in pixels of the result


@dataclass(frozen=True)
class Framing:
    """Where the face belongs in the picture. The defaults are a square portrait."""

    faces: bool = True  # False for pictures of other things, which are never cropped
    aspect: float = 1.0  # width / height, before the resize to a square
    face_size: float = 0.65  # as a share of the width
    face_x: float = 0.5  # the face's centre, as shares of the width and height
    face_y: float = 0.53
    size_slack: float = 0.1  # log ratios by which a picture may differ and still be kept whole
    aspect_slack: float = 0.05
    shift_slack: float = 0.2  # as a share of the picture's side
    closest: float = 0.9  # A face that spans more of a picture's mean side is closer than the training images'.
    cropped: bool = True  # whether the training images were framed too, or all were kept whole
    pads: bool = False  # whether a photo that is cut closer is padded out on all sides, as formats 1 and 2 did


@dataclass(frozen=True)
class Framed:
    pixels: np.ndarray  # [size, size, 3] uint8
    warning: str = ""


def learn_framing(paths: Sequence[str], crop: bool | str) -> Framing:
    """The typical framing of an evenly spread sample of these images, and how much it varies.

    `crop` says whether they are to be cropped for training. With "auto" they are if their faces are too small.
    """
    seen, readable = [], 0
    for row in np.linspace(0, len(paths) - 1, min(len(paths), _SAMPLE)).astype(int):
        try:
            photo = open_photo(paths[row])
        except FbpError:
            continue
        readable += 1
        width, height = photo.size
        seen += [(width / height, f.size / width, f.x / width, f.y / height) for f in find_faces(photo)[:1]]
        if readable >= _SAMPLE / 4 and not seen:  # the search is slowest where there is nothing to find
            break
    if len(seen) <= readable / 3:
        return Framing(faces=False, cropped=False)
    aspect, size, x, y = np.median(seen, axis=0).round(4).tolist()
    of_long_side = size * min(aspect, 1)
    cropped = of_long_side < _TOO_SMALL if crop == "auto" else bool(crop)
    if cropped and of_long_side < _WIDE_SCENE:
        return Framing()
    found = np.array(seen)
    departures = np.abs(np.c_[np.log(found[:, :2] / (aspect, size)), np.abs(found[:, 2:] - (x, y)).max(1)])
    # About four standard deviations, from a quantile so that a stray picture does not count.
    slack = np.maximum(3.2 * np.quantile(departures, 0.8, axis=0), (0.05, 0.25, 0.2))
    if cropped:
        slack = np.minimum(slack, (0.2, 0.45, 0.2))
    else:  # Whatever training saw whole, such as a few landscapes among portraits, is to be scored whole.
        slack = np.maximum(slack, 1.2 * np.quantile(departures, 0.97, axis=0))
    aspect_slack, size_slack, shift_slack = slack.round(4).tolist()
    closest = round(float((np.quantile(found[:, 1] * found[:, 0] ** 0.5, (0.9, 0.97)) * (1.17, 1.06)).max()), 4)
    return Framing(True, aspect, size, x, y, size_slack, aspect_slack, shift_slack, closest, cropped)


def frame(photo: Image.Image, size: int, framing: Framing | None) -> Framed:
    """The network's input for a photo from `open_photo`. With no `framing`, the whole of it."""
    box, doubts = np.array([0, 0, *photo.size], float), []
    faces: list[Face] = []
    if framing is not None and framing.faces:
        faces = find_faces(photo)
        whole, box = box, _crop_box(photo, faces[0] if faces else None, framing)
        if faces and faces[0].size > framing.closest * np.sqrt(photo.width * photo.height):
            doubts.append("cut closer to the face than the training images")
        if not faces:
            doubts.append("no face found")
        if len(faces) > 1:
            used = "" if np.array_equal(box, whole) else ", the largest was used"
            doubts.append(f"{len(faces)} faces found{used}")
    # Twice the pixels needed, so that a JPEG's reduced decoding leaves no trace in the result.
    reach = _FILTER_REACH * (box[2:] - box[:2]) / size
    sharp = with_detail(photo, 2 * size / min(box[2:] - box[:2]), box + np.r_[-reach, reach])
    zoom = np.divide(sharp.size, photo.size)
    if faces and framing and faces[0].size * zoom[0] < min(_SMALL_FACE, size * framing.face_size / 2):
        doubts.append(f"the face is very small ({faces[0].size * zoom[0]:.0f} pixels wide)")
    pixels = cut_out(sharp, tuple(box * np.tile(zoom, 2)), (size, size), Image.Resampling.BICUBIC)
    return Framed(pixels, "; ".join(doubts))


def _crop_box(photo: Image.Image, face: Face | None, framing: Framing) -> np.ndarray:
    """[4] left, top, right, bottom: the whole picture if it is within the slack, or a crop to the framing."""
    whole = np.array(photo.size, float)
    shape, place = np.array([1, 1 / framing.aspect]), np.array([framing.face_x, framing.face_y])
    misfit = abs(np.log(photo.width / photo.height / framing.aspect)) / framing.aspect_slack
    if face is not None:
        size_misfit = abs(np.log(face.size / photo.width / framing.face_size)) / framing.size_slack
        misfit = max(misfit, size_misfit, np.abs((face.x, face.y) / whole - place).max() / framing.shift_slack)
    # A ramp, since a threshold would give two nearly equal photos very different crops.
    share = np.clip((misfit - 1) / _RAMP, 0, 1)
    if face is None or share == 0:
        extent = shape * (whole / shape).min()
        corner = (whole - extent) / 2
    else:
        face = steady(photo, face)
        extent = shape * face.size / framing.face_size
        # Streaks of padding all round mislead the network more than a close view does.
        around_photo = shape * (whole / shape).max()
        too_close = extent[0] > around_photo[0] and not framing.pads
        extent, slide = (around_photo, 1.0) if too_close else (extent, _SLIDE)
        corner = (face.x, face.y) - place * extent
        spare = whole - extent
        nearest_inside = corner.clip(np.minimum(spare, 0), np.maximum(spare, 0))
        corner += (nearest_inside - corner).clip(-slide * extent, slide * extent)
    return np.concatenate([share * corner, whole + share * (corner + extent - whole)])
