import io
import os
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from fbp_jax.core.errors import FbpError
from fbp_jax.data.drawing import draw_face
from fbp_jax.data.images.photos import MAX_PIXELS, cut_out, find_photos, open_photo, with_detail

pillow_heif.register_heif_opener()
FACE = draw_face(np.random.default_rng(0), 96).crop((0, 0, 80, 96))
PIXELS = np.asarray(FACE)
GREY = np.asarray(FACE.convert("L"))


def distance(image, pixels):
    assert image.mode == "RGB" and np.shape(image) == np.shape(pixels)
    return np.abs(np.asarray(image, float) - pixels).mean()


def encoded(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


@pytest.fixture
def opened(tmp_path):
    def open_bytes(content):
        (tmp_path / "photo.jpg").write_bytes(content)  # the content decides, not the suffix
        return open_photo(tmp_path / "photo.jpg")

    return open_bytes


@pytest.mark.parametrize(
    ("kind", "mode", "tolerance"),
    [
        *[(kind, "RGB", 0) for kind in ("PNG", "BMP", "TIFF")],
        *[(kind, "RGB", 4) for kind in ("JPEG", "WEBP", "HEIF")],
        ("PNG", "RGBA", 0),
        ("JPEG", "CMYK", 2),
        ("TIFF", "CMYK", 0),
        ("GIF", "RGB", 2),
    ],
)
def test_every_encoding_gives_the_same_picture(opened, kind, mode, tolerance):
    options = {} if kind == "TIFF" else {"quality": 95}
    assert distance(opened(encoded(FACE.convert(mode), kind, **options)), PIXELS) <= tolerance


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bit_grey_is_scaled(opened, kind):
    deep = Image.fromarray(GREY.astype(np.uint16) * 257)
    assert distance(opened(encoded(deep, kind)), np.dstack([GREY] * 3)) == 0


# How a camera stores an upright picture under each tag, from the EXIF standard's row and column order.
STORED = {
    1: PIXELS,
    2: PIXELS[:, ::-1],
    3: PIXELS[::-1, ::-1],
    4: PIXELS[::-1],
    5: PIXELS.swapaxes(0, 1),
    6: np.rot90(PIXELS),
    7: PIXELS[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PIXELS, -1),
}


@pytest.mark.parametrize(
    ("kind", "tag"), [*[("JPEG", tag) for tag in STORED], *[(k, 6) for k in ("PNG", "WEBP", "HEIF", "TIFF")]]
)
def test_exif_orientation_is_applied_once(opened, kind, tag):
    exif = Image.Exif()
    exif[0x0112] = tag
    options = {} if kind == "TIFF" else {"quality": 95}
    content = encoded(Image.fromarray(STORED[tag]), kind, exif=exif.tobytes(), **options)
    assert distance(opened(content), PIXELS) < 4
    assert distance(open_photo(open_photo(Image.open(io.BytesIO(content)))), PIXELS) < 4


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("faulty", [{"exif": b"Exif\0\0nonsense"}, {"icc_profile": b"nonsense"}])
def test_faulty_metadata_does_not_fail_a_sound_picture(opened, kind, faulty):
    assert distance(opened(encoded(FACE, kind, quality=95, **faulty)), PIXELS) < 4


def test_transparency_is_laid_over_white(opened):
    assert opened(encoded(Image.new("RGBA", (2, 2), (0, 100, 200, 51)), "PNG")).getpixel((0, 0)) == (
        204,
        224,
        244,
    )
    assert opened(encoded(Image.new("LA", (2, 2), (0, 0)), "PNG")).getpixel((0, 0)) == (255, 255, 255)
    assert opened(encoded(Image.new("P", (2, 2)), "PNG", transparency=0)).getpixel((0, 0)) == (255, 255, 255)


def test_colour_profile_is_converted_to_srgb(opened):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # Exchanging two tags makes a profile whose first channel is blue and whose third is red.
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    content = encoded(Image.fromarray(PIXELS[..., ::-1]), "PNG", icc_profile=swapped)
    assert distance(opened(content), PIXELS) < 0.5
    with ThreadPoolExecutor(4) as pool:
        photos = pool.map(open_photo, [Image.open(io.BytesIO(content)) for _ in range(16)])
    assert all(distance(photo, PIXELS) < 0.5 for photo in photos)


def test_arrays_of_every_accepted_kind():
    for array in (PIXELS, PIXELS.astype(np.uint16) * 257, PIXELS / 255, np.asarray(FACE.convert("RGBA"))):
        assert distance(open_photo(array), PIXELS) == 0
    for array in (GREY, GREY[..., None], GREY.astype(np.float32) / 255):
        assert distance(open_photo(array), np.dstack([GREY] * 3)) == 0


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (PIXELS.astype(float), "from 0 to 1"),
        (np.full((4, 4), np.nan), "from 0 to 1"),
        (PIXELS.astype(np.int64), "int64"),
        (PIXELS.transpose(2, 0, 1), "channels last"),
        (PIXELS[None], "channels last"),
        (PIXELS[:0], "no pixels"),
        (None, "expected a path"),
    ],
)
def test_ambiguous_arrays_are_refused(source, reason):
    with pytest.raises(FbpError, match=reason):
        open_photo(source)


def test_bad_files_give_a_reason_without_the_path(opened, tmp_path):
    for content, reason in [
        (b"", "empty"),
        (b"file,score\n", "not a readable"),
        (encoded(FACE, "EPS"), "not a"),
    ]:
        with pytest.raises(FbpError, match=reason) as caught:
            opened(content)
        assert "photo.jpg" not in str(caught.value)
    with pytest.raises(FbpError, match=r"^no such file or directory$"):
        open_photo(tmp_path / "absent.png")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "HEIF", "GIF", "BMP"])
def test_truncated_files_are_refused(opened, kind):
    content = encoded(FACE, kind)
    with pytest.raises(FbpError, match=r"cut short|not a readable"):
        opened(content[: len(content) * 3 // 4])


@pytest.mark.parametrize(
    ("width", "height", "reason"),
    [(16320, 12240, "cut short"), (MAX_PIXELS // 10000 + 1, 10000, "limit"), (60000, 60000, "limit")],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_pixel_limit_is_read_from_the_header_and_admits_200_megapixels(opened, width, height, reason):
    png = encoded(Image.new("1", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    with pytest.raises(FbpError, match=reason):
        opened(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:43])


def test_large_jpeg_opens_small_and_gives_detail_on_demand(opened):
    photo = opened(encoded(Image.new("L", (4000, 3000)), "JPEG"))
    assert photo.size == (1000, 750)
    assert [with_detail(photo, zoom).width for zoom in (1, 1.5, 3, 50)] == [1000, 2000, 4000, 4000]
    assert with_detail(photo.crop((0, 0, 10, 10)), 4).size == (10, 10)


def test_cut_out_repeats_the_edge():
    padded = np.pad(PIXELS, ((20, 20), (20, 20), (0, 0)), mode="edge")
    for left, top in np.random.default_rng(0).integers(-20, 40, (20, 2)).tolist():
        pixels = cut_out(FACE, (left, top, left + 60, top + 70), (60, 70), Image.Resampling.BICUBIC)
        np.testing.assert_array_equal(pixels, padded[top + 20 : top + 90, left + 20 : left + 80])


def test_find_photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("b.JPG", "a.heic", "sub/c.png", "._b.JPG", ".thumbs/d.png", "notes.txt", "../other/e.webp"):
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    os.symlink(tmp_path / "in", "in/sub/loop")
    os.symlink(tmp_path / "other", "in/linked")
    below = ["./in/a.heic", "./in/b.JPG", "./in/linked/e.webp", "./in/sub/c.png"]
    assert find_photos(["z.png", "./in/", "in/notes.txt"]) == ["z.png", *below, "in/notes.txt"]
