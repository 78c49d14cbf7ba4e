"""The one photo loader: any file, array or PIL image becomes upright 8-bit sRGB."""

import functools
import io
import os
import struct
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from fbp_jax.core.errors import FbpError

MAX_PIXELS = 250_000_000
PHOTO_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".heic", ".heif", ".hif", ".avif"}
    | {".bmp", ".gif", ".tif", ".tiff"}
)
PREVIEW_SIDE = 720

Box = tuple[float, float, float, float]  # left, top, right, bottom

# Naming the decoders keeps out those that start another program, such as EPS.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF")
_EXIF_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_LARGE = f"more than the limit of {MAX_PIXELS // 10**6} megapixels; save a smaller copy"

# Pillow's own limit is below what a 200-megapixel phone saves. Ours is an error, so its warning is noise.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", f".* limit of {MAX_PIXELS} pixels", Image.DecompressionBombWarning)


def open_photo(source: str | Path | bytes | np.ndarray | Image.Image) -> Image.Image:
    """An upright 8-bit sRGB image, or an `FbpError` whose reason does not repeat the path.

    `bytes` are a file's content. A large JPEG file is decoded at 1/2, 1/4 or 1/8 scale, to a short side of
    `PREVIEW_SIDE` or more. `with_detail` brings back the rest.
    """
    if isinstance(source, np.ndarray):
        source = _from_array(source)
    if not isinstance(source, str | Path | bytes | Image.Image):
        raise FbpError(f"expected a path, a NumPy array or a PIL image, not {type(source).__name__}")
    return _load(source, PREVIEW_SIDE)


def with_detail(photo: Image.Image, zoom: float, needed: np.ndarray | None = None) -> Image.Image:
    """The same picture with at least `zoom` times the pixels a side, as far as its file holds them.

    Converting colours takes longer than decoding, so they are right only in the box of `photo` that is `needed`.
    """
    path = getattr(photo, "preview_of", None)
    shares = None if needed is None else (needed / np.tile(photo.size, 2)).clip(0, 1)
    return photo if path is None or zoom <= 1 else _load(path, int(min(photo.size) * zoom), shares)


def cut_out(image: Image.Image, box: Box, size: tuple[int, int], resample: Image.Resampling) -> np.ndarray:
    """The pixels of `box`, resized to (width, height). Past the image's border, its edge is repeated."""
    corner, scale = np.array(box[:2]), np.divide(size, np.subtract(box[2:], box[:2]))
    # The output pixels that lie wholly inside the image.
    start = np.maximum(np.ceil(-corner * scale - 1e-6), 0).astype(int)
    stop = np.minimum(np.floor((image.size - corner) * scale + 1e-6), size).astype(int)
    inside = np.clip([corner + start / scale, corner + stop / scale], 0, image.size).ravel()
    pixels = np.asarray(image.resize((stop - start).tolist(), resample, inside.tolist(), reducing_gap=3))
    padding = [(start[1], size[1] - stop[1]), (start[0], size[0] - stop[0]), (0, 0)]
    return np.pad(pixels, padding[: pixels.ndim], mode="edge")


def find_photos(paths: Iterable[str | Path]) -> list[str]:
    """The paths as written, each folder replaced by the photos below it in sorted order."""
    found: list[str] = []
    for path in map(str, paths):
        found += sorted(_photos_below(path)) if os.path.isdir(path) else [path]
    return found


def _photos_below(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:  # a link back to a parent
        return
    try:
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
    except OSError as error:
        raise FbpError(f"Cannot list the folder {folder}: {error.strerror}.") from error
    for entry in entries:
        if entry.is_dir():
            yield from _photos_below(entry.path, above | {real})
        elif Path(entry.name).suffix.lower() in PHOTO_SUFFIXES:
            yield entry.path


@functools.cache
def _formats() -> list[str]:
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def _load(source: str | Path | bytes | Image.Image, min_side: int, needed: np.ndarray | None = None) -> Image.Image:
    try:
        if isinstance(source, Image.Image):
            _check_size(*source.size)
            return _to_srgb(_upright(source))
        if (len(source) if isinstance(source, bytes) else os.path.getsize(source)) == 0:
            raise FbpError("the file is empty")
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
            image = Image.open(file, formats=_formats())
            _check_size(*image.size)
            pixels = image.width * image.height
            if image.format in ("JPEG", "MPO"):
                image.draft(None, (min_side, min_side))
            photo = _to_srgb(_upright(image), needed)
    except FbpError:
        raise
    except Image.DecompressionBombError as error:
        raise FbpError(_TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise FbpError("not a readable JPEG, PNG, WebP, HEIC, AVIF, TIFF, BMP or GIF image") from error
    except Exception as error:  # Decoders report damage with many exception types.
        system_reason = getattr(error, "strerror", None)
        reason = system_reason.lower() if system_reason else f"the image is damaged or cut short ({error})"
        raise FbpError(" ".join(reason.split())) from error
    if photo.width * photo.height < pixels:
        # Not in `info`, which a cropped or turned copy would inherit.
        vars(photo)["preview_of"] = source
    return photo


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise FbpError(f"{width} x {height} pixels is {_TOO_LARGE}")
    if width * height == 0:
        raise FbpError("the image has no pixels")


def _upright(image: Image.Image) -> Image.Image:
    """Unlike `ImageOps.exif_transpose`, this does not fail a sound picture over faulty metadata."""
    image.load()
    try:
        turn = _EXIF_TURNS[image.getexif()[ExifTags.Base.Orientation]]
    except (KeyError, SyntaxError, ValueError, struct.error):
        return image
    return image.transpose(turn)


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise FbpError(f"an array must be height x width, with 1, 3 or 4 channels last, not {array.shape}")
    _check_size(array.shape[1], array.shape[0])
    return Image.fromarray(_eight_bit(array))


def _eight_bit(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind == "u" and array.itemsize == 2:
        return (array >> 8).astype(np.uint8)  # as Pillow reads 16-bit colour
    if array.dtype.kind != "f":
        raise FbpError(f"pixels must be uint8, uint16 or floats from 0 to 1, not {array.dtype}")
    low, high = array.min(), array.max()
    if not (low > -0.001 and high < 1.001):
        raise FbpError(f"float pixels must be from 0 to 1, but these are from {low:g} to {high:g}")
    return np.rint(array * 255).astype(np.uint8)


def _to_srgb(image: Image.Image, needed: np.ndarray | None = None) -> Image.Image:
    """Given a box that is `needed`, in shares of the sides, this may convert only that, in `image` itself."""
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):  # `convert` would clip these, not scale them
        image = _from_array(np.asarray(image))
    alpha = None
    if image.has_transparency_data:
        grey = image.mode in ("L", "LA")
        image = image.convert("LA" if grey else "RGBA")
        image, alpha = image.convert("L" if grey else "RGB"), image.getchannel("A")
    if image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    if profile and (transform := _srgb_transform(profile, image.mode)):
        if needed is not None and image.mode == "RGB":
            box = tuple(np.rint(needed * np.tile(image.size, 2)).astype(int).tolist())
            image.paste(transform.apply(image.crop(box)), box)
        else:
            image = transform.apply(image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha is not None:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    # A plain image, with no metadata for a second reading to apply again.
    photo = image.copy()
    photo.info = {}
    return photo


@functools.lru_cache(maxsize=16)
def _srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is broken or meant for another mode, which viewers ignore too."""
    srgb = ImageCms.createProfile("sRGB")
    try:
        # Without its one-pixel cache, a transform can be shared between threads.
        return ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except ImageCms.PyCMSError:
        return None
