import struct

import cv2
import numpy as np
import pytest
from PIL import Image

from tacitflow.formats.frames import as_frames, check_frame_size, read_frames
from tacitflow.formats.image_headers import read_header
from tacitflow.utils.errors import InputError
from tests.support import write_frame

RGB = np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8)
GREY = RGB[..., 0]


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save(path, exif=exif)


def with_palette(path):
    image = Image.fromarray(np.arange(GREY.size, dtype=np.uint8).reshape(GREY.shape))
    image.putpalette(RGB.tobytes())
    image.save(path)


SAVED_AS = {
    "rgb": (lambda path: Image.fromarray(RGB).save(path), RGB),
    "rgba": (lambda path: Image.fromarray(RGB).convert("RGBA").save(path), RGB),
    "palette": (with_palette, RGB),
    "grey": (lambda path: Image.fromarray(GREY).save(path), GREY[..., None]),
    "grey and alpha": (lambda path: Image.fromarray(GREY).convert("LA").save(path), GREY[..., None]),
    "16-bit": (lambda path: path.write_bytes(cv2.imencode(".png", RGB[..., ::-1] * np.uint16(257))[1]), RGB),
    "16-bit grey": (lambda path: Image.fromarray(GREY * np.uint16(257)).save(path), GREY[..., None]),
    "rotated": (rotated, RGB),
}


@pytest.mark.parametrize("kind", SAVED_AS)
def test_a_frame_reads_the_same_however_it_was_saved(tmp_path, kind):
    save, expected = SAVED_AS[kind]
    path = tmp_path / "café [1] a.png"
    save(path)
    frame, _ = read_frames(str(path), str(path))
    np.testing.assert_allclose(frame, np.broadcast_to(expected / 255, RGB.shape), atol=1e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64])
def test_arrays_of_any_type_give_the_same_frame(dtype):
    np.testing.assert_allclose(as_frames(RGB.astype(dtype), RGB.astype(dtype)), as_frames(RGB / 255, RGB / 255), 1e-6)


@pytest.mark.parametrize("frame", [RGB.astype(float), np.full((4, 4), np.nan), np.zeros((3, 8, 12)), np.zeros((0, 4))])
def test_arrays_that_would_give_nonsense_are_refused(frame):
    with pytest.raises(InputError, match="the first frame"):
        as_frames(frame, frame)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.ppm", "a.bmp", "a.tif", "a.gif"])
def test_a_huge_frame_is_refused_from_the_header(tmp_path, name):
    path = tmp_path / name
    Image.new("RGB", (258, 258)).save(path)
    content = path.read_bytes().replace(b"258 258", b"20000 20000")
    sides = (side.to_bytes(2, "big" if name in ("a.jpg", "a.png") else "little") for side in (258, 20_000))
    path.write_bytes(content[:200].replace(*sides) + content[200:])
    with pytest.raises(InputError, match=f"{name} declares a frame of 20000 x 20000 px, over the limit"):
        read_frames(str(path), str(path))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.ppm", "a.bmp", "a.webp"])
def test_pillows_limit_on_size_does_not_apply_and_stays_as_it_was(tmp_path, monkeypatch, name):
    Image.fromarray(RGB).save(path := tmp_path / name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert read_frames(str(path), str(path))[0].shape == RGB.shape
    assert Image.MAX_IMAGE_PIXELS == 10


def test_the_largest_cameras_are_within_the_limit(tmp_path):
    Image.new("L", (258, 258)).save(tmp_path / "a.jpg")
    content = (tmp_path / "a.jpg").read_bytes().replace(struct.pack(">HH", 258, 258), struct.pack(">HH", 12600, 19568))
    size = read_header(content, "a.jpg").size
    check_frame_size(size, "a.jpg")
    assert size == (12600, 19568)


def test_frames_of_two_sizes_are_named(tmp_path):
    with pytest.raises(InputError, match=r"a\.png is 40 x 56 and .*b\.png is 20 x 20"):
        read_frames(str(write_frame(tmp_path / "a.png")), str(write_frame(tmp_path / "b.png", (20, 20))))


@pytest.mark.parametrize("name", ["a.png", "a.ppm", "a.jpg"])
@pytest.mark.parametrize("share", [0, 0.7])
def test_a_cut_off_frame_is_named(tmp_path, name, share):
    path = write_frame(tmp_path / name, (200, 200))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name} is cut off"):
        read_frames(str(path), str(path))
