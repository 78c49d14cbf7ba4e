import dataclasses
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageCms

from fbp_jax.data.drawing import draw_face
from fbp_jax.data.images.faces import find_faces
from fbp_jax.data.images.framing import Framing, frame, learn_framing
from fbp_jax.data.images.photos import open_photo, with_detail


def portrait(seed, size=128):
    return draw_face(np.random.default_rng(seed), size, smile=0.5, eyes=0.5, glasses=False)


def scene(size, *placed):
    """Portraits, each with its top left corner, on the first one's backdrop."""
    picture = Image.new("RGB", size, placed[0][0].getpixel((0, 0)))
    for face, corner in placed:
        picture.paste(face, corner)
    return picture


def clouds(seed, size=(160, 120)):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def saved(folder, pictures):
    paths = [str(folder / f"{number}.png") for number in range(len(pictures))]
    for picture, path in zip(pictures, paths, strict=True):
        picture.save(path)
    return paths


def distance(one, other):
    return np.abs(one.pixels.astype(float) - other.pixels).mean()


def assert_framed_as(framed, framing):
    size = len(framed.pixels)
    (face,) = find_faces(Image.fromarray(framed.pixels))
    assert np.divide(face, size) == pytest.approx((framing.face_x, framing.face_y, framing.face_size), abs=0.09)


@pytest.fixture(scope="module")
def framing(tmp_path_factory):
    paths = saved(tmp_path_factory.mktemp("train"), [portrait(seed) for seed in range(16)])
    return learn_framing(["absent.png", *paths], "auto")


def test_framing_is_learnt_and_survives_json(framing):
    assert framing.faces and framing.aspect == 1
    assert (framing.face_x, framing.face_y, framing.face_size) == pytest.approx((0.5, 0.53, 0.77), abs=0.06)
    assert Framing(**json.loads(json.dumps(dataclasses.asdict(framing)))) == framing


def test_no_framing_is_a_plain_resize():
    framed = frame(clouds(0), 64, None)
    np.testing.assert_array_equal(framed.pixels, clouds(0).resize((64, 64), Image.Resampling.BICUBIC))
    assert framed.pixels.dtype == np.uint8 and framed.warning == ""


def test_pictures_framed_like_the_training_images_are_kept_whole(framing):
    for seed in range(100, 120):
        framed = frame(portrait(seed), 64, framing)
        assert framed.warning == "" and distance(framed, frame(portrait(seed), 64, None)) == 0


@pytest.mark.parametrize(
    ("size", "corner"),
    [((640, 480), (400, 60)), ((300, 700), (90, 400)), ((1200, 128), (700, 0)), ((400, 400), (0, 0))],
)
def test_a_face_in_a_wider_scene_is_cropped_to_the_training_framing(framing, size, corner):
    framed = frame(scene(size, (portrait(1), corner)), 128, framing)
    assert framed.warning == ""
    assert_framed_as(framed, framing)
    assert distance(framed, frame(portrait(1), 128, None)) < 25


def test_the_crop_has_the_training_images_shape(tmp_path):
    tall = [scene((128, 176), (portrait(seed), (0, 24))) for seed in range(8)]
    framing = learn_framing(saved(tmp_path, tall), "auto")
    assert framing.aspect == pytest.approx(128 / 176, abs=1e-3)
    framed = frame(scene((500, 300), (portrait(1), (200, 90))), 64, framing)
    assert distance(framed, frame(tall[1], 64, None)) < distance(framed, frame(portrait(1), 64, None)) / 2


def test_reencoding_rescaling_and_exif_rotation_barely_move_the_crop(framing, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for seed in range(5):
        picture = scene((640, 480), (portrait(seed, 200), (300, 100)))
        picture.resize((448, 336)).rotate(90, expand=True).save(tmp_path / "turned.jpg", quality=70, exif=exif)
        assert distance(frame(open_photo(tmp_path / "turned.jpg"), 32, framing), frame(picture, 32, framing)) < 8


def test_a_small_face_in_a_large_jpeg_keeps_its_detail(framing, tmp_path):
    face = np.array(portrait(1, 300))
    face[:, ::4] = face[:, ::4] * 0.7  # stripes that a decoding at quarter scale would erase
    scene((4000, 3000), (Image.fromarray(face), (2000, 1000))).save(tmp_path / "wide.jpg", quality=95)
    framed = frame(open_photo(tmp_path / "wide.jpg"), 300, framing)
    assert framed.warning == ""
    assert np.abs(np.diff(framed.pixels[100:200, 100:200].astype(float), axis=1)).mean() > 12


def test_the_largest_of_several_faces_is_used_and_bystanders_are_ignored(framing):
    main = (portrait(1, 200), (380, 100))
    framed = frame(scene((640, 400), main, (portrait(2, 150), (40, 120))), 64, framing)
    assert framed.warning == "2 faces found, the largest was used"
    assert distance(framed, frame(scene((640, 400), main), 64, framing)) < 6
    assert frame(scene((640, 400), main, (portrait(2, 60), (40, 120))), 64, framing).warning == ""


def test_a_tilted_face_is_found_in_place():
    tilted = portrait(1).rotate(28, fillcolor=portrait(1).getpixel((0, 0)))
    (face,) = find_faces(scene((400, 300), (tilted, (236, 36))))
    assert face == pytest.approx((300, 102, 98), abs=12)


def test_a_very_small_face_is_a_warning(framing):
    assert "very small" in frame(scene((320, 240), (portrait(1, 44), (90, 60))), 224, framing).warning


@pytest.mark.parametrize("size", [(160, 120), (120, 120), (1, 1), (3000, 2), (25, 900)])
def test_no_face_is_a_warning_at_any_shape(framing, size):
    framed = frame(clouds(0, size), 32, framing)
    assert framed.warning == "no face found" and framed.pixels.shape == (32, 32, 3)


def test_wide_training_scenes_give_a_standard_portrait(tmp_path):
    scenes = [scene((480, 360), (portrait(seed), (40 * seed, 100))) for seed in range(6)]
    assert learn_framing(saved(tmp_path, scenes), "auto") == Framing()
    assert_framed_as(frame(scenes[3], 128, Framing()), Framing())


def test_uncontrolled_photos_are_trained_on_whole_and_scored_whole(tmp_path):
    rng = np.random.default_rng(0)
    shapes = [(240, 180), (180, 240), (200, 200)]
    scenes = [scene(shapes[n % 3], (portrait(n, int(rng.integers(110, 170))), (5 * (n % 3), n % 8))) for n in range(18)]
    paths = saved(tmp_path, scenes)
    framing = learn_framing(paths, "auto")
    assert not framing.cropped and learn_framing(paths, True).cropped
    assert all(distance(frame(each, 32, framing), frame(each, 32, None)) == 0 for each in scenes)


def test_a_close_crop_is_not_padded_with_streaks_and_gets_a_warning(tmp_path):
    framing = learn_framing(saved(tmp_path, [scene((220, 220), (portrait(n), (46, 46))) for n in range(8)]), "auto")
    close = portrait(9, 200).crop((20, 25, 180, 185))
    framed = frame(close, 64, framing)
    assert "cut closer" in framed.warning and distance(framed, frame(close, 64, None)) < 1
    assert distance(frame(close, 64, dataclasses.replace(framing, pads=True)), framed) > 10


def test_pictures_of_other_things_are_never_cropped_or_warned_of(tmp_path):
    framing = learn_framing(saved(tmp_path, [clouds(seed) for seed in range(8)]), "auto")
    for picture in (clouds(9), scene((480, 360), (portrait(1), (40, 100)))):
        framed = frame(picture, 32, framing)
        assert framed.warning == "" and distance(framed, frame(picture, 32, None)) == 0


def test_threads_agree_with_one_thread(framing):
    scenes = [scene((320, 240), (portrait(seed), (10 * seed, 50))) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda picture: frame(picture, 32, framing), scenes))
    assert all(distance(one, frame(p, 32, framing)) == 0 for one, p in zip(together, scenes, strict=True))


def test_converting_only_a_crops_colours_changes_none_of_its_pixels(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"tXYZ").replace(b"gXYZ", b"rXYZ").replace(b"tXYZ", b"gXYZ")
    Image.fromarray(noise).resize((1500, 1500)).save(tmp_path / "large.jpg", icc_profile=swapped)
    photo, box = open_photo(tmp_path / "large.jpg"), np.array([100, 150, 300, 400])
    whole, part = (np.asarray(with_detail(photo, 2, needed)) for needed in (None, box))
    assert np.array_equal(whole[300:800, 200:600], part[300:800, 200:600]) and not np.array_equal(whole, part)
