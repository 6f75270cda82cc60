"""TIFF files as labs save them."""

import pickle
import struct

import numpy as np
import pytest
import tifffile

from tacitflow.footage.clip import Calibration
from tacitflow.utils.errors import InputError
from tests.clips import all_frames, clips_of

TIME = np.random.default_rng(0).integers(1, 4096, (10, 20, 24), np.uint16)
THUMBNAIL = np.zeros((5, 6, 3), np.uint8)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cells.tif"


def frames_of(*inputs, **planes):
    (clip,) = clips_of(*inputs, **planes)
    return all_frames(pickle.loads(pickle.dumps(clip)))  # as a loader's worker gets it


def append(path, *arrays, **how):
    """Three or four frames become colour planes, as tifffile makes them unless it is told otherwise."""
    for array in arrays:
        colour = {"photometric": "rgb", "planarconfig": "separate"} if len(array) in (3, 4) else {}
        tifffile.imwrite(path, array, append=True, **colour | how)


@pytest.mark.parametrize("how", [{}, {"compression": "zlib"}, {"metadata": None}])
@pytest.mark.parametrize("cuts", [[5], [2, 8], [1, 6, 7], [4, 7], [3, 4, 9]])
@pytest.mark.versions
def test_every_appended_chunk_is_read(path, cuts, how):
    append(path, *(chunk.squeeze() if place else chunk for place, chunk in enumerate(np.split(TIME, cuts))), **how)
    np.testing.assert_array_equal(frames_of(path), TIME)


def test_chunks_of_different_encodings_keep_their_order(path):
    for chunk, compression in zip(np.split(TIME, 5), [None, "lzw", None, "zlib", "lzw"], strict=True):
        append(path, chunk, compression=compression, metadata=None)
    np.testing.assert_array_equal(frames_of(path), TIME)


def test_appended_chunks_with_channels(path, tmp_path):
    both = TIME.reshape(5, 2, 20, 24)
    append(path, both[:2], both[2:3], both[3:], metadata={"axes": "TCYX"})
    np.testing.assert_array_equal(frames_of(path, channel=1), both[:, 1])
    append(tmp_path / "unnamed.tif", *both)
    np.testing.assert_array_equal(frames_of(tmp_path / "unnamed.tif", axes="TCYX", channel=1), both[:, 1])


def test_appended_threes_may_be_grey_or_colour(path):
    append(path, *np.split(TIME[:9], 3))
    with pytest.raises(InputError, match="9 grey frames or 3 colour ones; say which with --axes TYX or --axes TSYX"):
        clips_of(path)
    np.testing.assert_array_equal(frames_of(path, axes="TYX"), TIME[:9])
    np.testing.assert_array_equal(frames_of(path, axes="TSYX"), TIME[:9].reshape(3, 3, 20, 24).transpose(0, 2, 3, 1))


@pytest.mark.parametrize(
    ("middle", "words"), [(TIME[:2].astype(np.float32), "not frames of one kind"), (TIME[:2, 1:], "a page of 19 x 24")]
)
def test_chunks_that_do_not_match_are_refused(path, middle, words):
    append(path, TIME[:5], middle, TIME[5:])
    with pytest.raises(InputError, match=words):
        clips_of(path)


def test_a_series_that_is_left_out_is_named(path, caplog):
    append(path, TIME, TIME[:2, 1:])
    np.testing.assert_array_equal(frames_of(path), TIME)
    assert "2 pages of 19 x 24 beside its frames of 20 x 24" in caplog.text


@pytest.mark.parametrize("how", [{}, {"metadata": None}])
@pytest.mark.parametrize("flag", [0, 1])
@pytest.mark.versions
def test_a_thumbnail_first(path, flag, how, caplog):
    append(path, THUMBNAIL, subfiletype=flag, **how)
    append(path, TIME, **how)
    np.testing.assert_array_equal(frames_of(path), TIME)
    assert not caplog.text


@pytest.mark.parametrize("count", [3, 4])
@pytest.mark.versions
def test_a_few_grey_frames_saved_as_colour_planes(path, count):
    append(path, TIME[:count])
    with pytest.raises(InputError, match=f"one colour image or {count} grey frames.*--axes TYX"):
        clips_of(path)
    np.testing.assert_array_equal(frames_of(path, axes="TYX"), TIME[:count])


def test_a_folder_of_planar_colour_frames(tmp_path, caplog):
    colour = TIME[:9].reshape(3, 3, 20, 24)
    for number, frame in enumerate(colour):
        append(tmp_path / f"f{number}.tif", frame)
    np.testing.assert_array_equal(frames_of(tmp_path, axes="SYX"), colour.transpose(0, 2, 3, 1))
    assert not caplog.text
    np.testing.assert_array_equal(frames_of(tmp_path), colour.transpose(0, 2, 3, 1))
    assert caplog.text.count("--axes TYX") == 1


@pytest.mark.parametrize("axes", ["TYXC", "TCYX", "CTYX", "TZYXC"])
@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.versions
def test_axes_of_length_1(path, axes, compression):
    shape = [dict(zip("TYX", TIME.shape, strict=True)).get(axis, 1) for axis in axes]
    tifffile.imwrite(path, TIME.reshape(shape), compression=compression)
    for planes in ({}, {"axes": "TYX"}, {"axes": axes}, {"channel": 0}):
        np.testing.assert_array_equal(frames_of(path, **planes), TIME)
    with pytest.raises(InputError, match="--channel 1 cannot apply"):
        clips_of(path, channel=1)


@pytest.mark.parametrize("planes", [{"channel": 0}, {"z": 0}, {"z": "max"}, {"nodata": -9999}, {"nodata": 0.5}])
def test_a_flag_that_cannot_apply_is_refused(path, planes):
    tifffile.imwrite(path, TIME)
    with pytest.raises(InputError, match=rf"--{next(iter(planes))} \S+ cannot"):
        clips_of(path, **planes)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.versions
def test_orientation_is_that_of_a_viewer(path, tmp_path, orientation):
    # TIFF 6.0: the sides of the picture that row 0 and column 0 lie at.
    row, column = ["tl", "tr", "br", "bl", "lt", "rt", "rb", "lb"][orientation - 1]
    stored = TIME[:, :: -1 if "b" in row + column else 1, :: -1 if "r" in row + column else 1]
    stored, resolution = (stored.swapaxes(1, 2), (4, 2)) if row in "lr" else (stored, (2, 4))
    tag, metadata = (274, "H", 1, orientation, True), {"axes": "TYX", "unit": "um"}
    tifffile.imwrite(path, stored, imagej=True, extratags=[tag], resolution=resolution, metadata=metadata)
    tifffile.imwrite(tmp_path / "plain.tif", stored, extratags=[tag], metadata=None, compression="lzw")
    np.testing.assert_array_equal(frames_of(path), TIME)
    np.testing.assert_array_equal(frames_of(tmp_path / "plain.tif"), TIME)
    assert clips_of(path)[0].calibration.pixel_size == (0.5, 0.25)


@pytest.mark.versions
def test_white_is_zero_and_bilevel(path):
    tifffile.imwrite(path, 65535 - TIME, photometric="miniswhite")
    np.testing.assert_array_equal(frames_of(path), TIME)
    bright = TIME > 2000
    for stored, how in ((bright, {}), (~bright, {"photometric": "miniswhite", "metadata": None})):
        tifffile.imwrite(path, stored, **how)
        np.testing.assert_array_equal(frames_of(path), 255 * bright)


@pytest.mark.parametrize(
    ("dtype", "fill", "text"),
    [
        ("f4", -3.4e38, "-3.4e38"),
        ("f4", np.finfo("f4").min, "-3.40282346638529e+38"),
        ("f4", np.finfo("f4").min, "-3.40282e+38"),
        ("f8", np.finfo("f8").min, "-1.79769313486232e+308"),
        ("f4", np.nan, "nan"),
        (">f4", -999.9, "-999.9"),
        ("i2", -9999, " -9999"),
        ("u2", 0, "0"),
    ],
)
@pytest.mark.versions
def test_the_no_data_tag_and_the_flag_both_apply(path, dtype, fill, text):
    stored = TIME.astype(dtype)
    stored[:, :3], stored[1, 5, 5] = fill, 5000
    tifffile.imwrite(path, stored, extratags=[(42113, "s", 0, text, True)], metadata=None)
    expected = TIME / (np.iinfo(dtype).max if stored.dtype.kind in "iu" else 1)
    expected[:, :3] = expected[1, 5, 5] = np.nan
    np.testing.assert_allclose(frames_of(path, nodata=5000), expected, rtol=1e-6)


def test_no_data_comes_before_projection_and_palette(path):
    slices = np.full((2, 2, 20, 24), 51, np.uint8)
    slices[:, 0, :2] = slices[:, 1, :1] = 255
    tifffile.imwrite(path, slices, metadata={"axes": "TZYX"})
    np.testing.assert_allclose(frames_of(path, z="max", nodata=255)[:, :3, 0], [[np.nan, 0.2, 0.2]] * 2)
    palette = np.zeros((3, 256), np.uint16) + np.uint16([[65535], [0], [0]])  # so that all indices look alike
    tifffile.imwrite(path, slices[:, 1], colormap=palette, photometric="palette")
    np.testing.assert_array_equal(frames_of(path, nodata=255)[0, :2, 0], [[np.nan] * 3, [1, 0, 0]])


@pytest.mark.parametrize(
    ("metadata", "resolution", "expected"),
    [
        ({"unit": "\\u00B5m", "finterval": 30}, 2, ((0.5, 0.5), "um", 30)),
        ({"unit": "microns", "finterval": 0.5, "tunit": "min"}, 2, ((0.5, 0.5), "um", 30)),
        ({"unit": "mm", "yunit": "cm", "finterval": 20, "tunit": "msec"}, 2, ((0.5, 5), "mm", 0.02)),
        ({"unit": "pixel", "fps": 7}, 2, ()),
        ({"unit": "inch"}, 72, ()),
        ({}, 300, ()),
    ],
)
@pytest.mark.versions
def test_imagej_calibration(path, metadata, resolution, expected):
    tifffile.imwrite(path, TIME, imagej=True, resolution=(resolution,) * 2, metadata={"axes": "TYX"} | metadata)
    assert clips_of(path)[0].calibration == Calibration(*expected)


def test_a_folder_has_the_calibration_of_its_first_frame(tmp_path):
    for number, frame in enumerate(TIME[:3]):
        tifffile.imwrite(tmp_path / f"f{number}.tif", frame, imagej=True, resolution=(2, 2), metadata={"unit": "nm"})
    assert clips_of(tmp_path)[0].calibration == Calibration((0.5, 0.5), "nm")


def test_a_frame_over_the_limit_is_refused_from_the_header(path):
    tifffile.imwrite(path, TIME[0], compression="zlib", metadata=None)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name in ("ImageWidth", "ImageLength"):
            tiff.pages.first.tags[name].overwrite(20_000)
    with pytest.raises(InputError, match="20000 x 20000 px, over the limit"):
        clips_of(path)


@pytest.mark.versions
def test_pages_that_link_in_a_circle_are_refused(path):
    tifffile.imwrite(path, TIME)
    with tifffile.TiffFile(path) as tiff:
        link, second = tiff.pages.next_page_offset, tiff.pages[1].offset
    with path.open("r+b") as file:
        file.seek(link)
        file.write(struct.pack("<I", second))
    with pytest.raises(InputError, match="damaged"):
        clips_of(path)


@pytest.mark.versions
def test_reading_a_frame_parses_no_other_page_but_the_first(path, monkeypatch):
    tifffile.imwrite(path, TIME, compression="zlib")
    (clip,), parsed, parse = clips_of(path), [], tifffile.TiffPage.__init__
    monkeypatch.setattr(tifffile.TiffPage, "__init__", lambda *a, **k: parsed.append(a[0]) or parse(*a, **k))
    np.testing.assert_array_equal(next(clip.read([8])), TIME[8])
    assert [page.index for page in parsed] == [0, 8]
