import numpy as np
import pytest
from PIL import Image, ImageOps

from tacitflow.footage.planes import Planes
from tacitflow.footage.readers.image_files import read_still
from tacitflow.utils.errors import InputError
from tests.clips import all_frames, clips_of, panning, write_video
from tests.support import shared_folder

FRAMES = panning(4, (16, 24)) // 64 * 64  # few enough colours for a palette
FRAMES[1:, :8] = FRAMES[0, :8]  # so that writers store only a part of the later frames
INDICES = np.arange(16 * 24, dtype=np.uint8).reshape(16, 24) % 4


def animate(path, frames=FRAMES, duration=40, **options):
    first, *rest = (Image.fromarray(frame) if isinstance(frame, np.ndarray) else frame for frame in frames)
    first.save(path, save_all=True, append_images=rest, duration=duration, lossless=True, **options)
    return path


def with_palette(indices, colours=(9, 9, 9, 200, 0, 0, 9, 9, 9, 0, 0, 3)):
    """Indices 0 and 2 have one colour."""
    image = Image.fromarray(indices)
    image.putpalette(colours)
    return image


@pytest.mark.parametrize("suffix", ["gif", "png", "apng", "webp"])
@pytest.mark.versions
def test_an_animation_is_a_clip(tmp_path, suffix):
    (clip,) = clips_of(animate(tmp_path / f"a.{suffix}"))
    np.testing.assert_array_equal(all_frames(clip), FRAMES)
    np.testing.assert_array_equal(list(clip.read([1, 3])), FRAMES[[1, 3]])
    assert (clip.calibration.interval, clip.seconds(1)) == (0.04, None)


@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
@pytest.mark.versions
def test_an_animations_frames_have_their_own_times(tmp_path, suffix):
    (clip,) = clips_of(animate(tmp_path / f"a.{suffix}", duration=[40, 40, 120, 900]))
    assert [clip.seconds(place) for place in range(4)] == pytest.approx([0, 0.04, 0.08, 0.2])


def test_a_pause_on_the_last_frame_and_no_durations_are_not_uneven(tmp_path):
    for duration, interval in ([30, 40, 30, 2000], 1 / 30), (0, None):
        (clip,) = clips_of(animate(tmp_path / "a.gif", duration=duration))
        assert (clip.calibration.interval, clip.seconds(1)) == (interval, None)


@pytest.mark.versions
def test_a_png_frame_is_laid_over_the_one_before_and_a_cover_is_no_frame(tmp_path):
    layers = np.dstack([FRAMES[0], np.full((16, 24), 255, np.uint8)])[None].repeat(3, axis=0)
    layers[0, ..., :3], layers[2, :, :12], layers[2, :, 12:] = 7, (1, 2, 3, 255), (99, 99, 99, 0)
    (clip,) = clips_of(animate(tmp_path / "a.png", layers, blend=1, default_image=True))
    expected = FRAMES[[0, 0]]
    expected[1, :, :12] = 1, 2, 3
    np.testing.assert_array_equal(all_frames(clip), expected)


@pytest.mark.parametrize(("suffix", "kind"), [("gif", np.uint8), ("png", np.uint8), ("apng", np.uint16)])
@pytest.mark.versions
def test_a_grey_animation_keeps_its_bits_and_has_no_channel(tmp_path, suffix, kind):
    frames = FRAMES[..., 0].astype(kind) * (np.iinfo(kind).max // 255)
    path = tmp_path / f"a.{suffix}"
    animate(path, frames) if kind == np.uint8 else write_video(path, frames, "apng", "gray16be")
    np.testing.assert_array_equal(all_frames(clips_of(path)[0]), frames)
    with pytest.raises(InputError, match="is grey"):
        clips_of(path, channel=0)


@pytest.mark.parametrize("suffix", ["gif", "png"])
@pytest.mark.versions
def test_a_cut_off_animation_gives_its_whole_frames(tmp_path, caplog, suffix):
    path = animate(tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[:-50])
    np.testing.assert_array_equal(all_frames(clips_of(path)[0]), FRAMES[:3])
    assert "cut off or damaged: read 3 frames" in caplog.text


def test_single_gifs_are_frames(tmp_path):
    for number, frame in enumerate(FRAMES):
        Image.fromarray(frame).save(tmp_path / f"f{number}.gif")
    animate(tmp_path / "loop.gif")
    assert [all_frames(clip).tolist() for clip in clips_of(tmp_path)] == [FRAMES.tolist()] * 2
    np.testing.assert_array_equal(all_frames(*clips_of(tmp_path / "f3.gif", tmp_path / "f1.gif")), FRAMES[[3, 1]])
    with pytest.raises(InputError, match="an animation among single frames"):
        read_still(str(tmp_path / "loop.gif"), Planes())


@pytest.mark.parametrize("suffix", ["gif", "png", "bmp"])
@pytest.mark.versions
def test_nodata_is_a_palettes_index(tmp_path, suffix):
    with_palette(INDICES).save(path := tmp_path / f"a.{suffix}", optimize=False)
    frame = read_still(str(path), Planes(nodata=2))
    np.testing.assert_array_equal(np.isnan(frame).all(axis=-1), INDICES == 2)
    assert frame[0, 1] == pytest.approx([200 / 255, 0, 0])


@pytest.mark.versions
def test_nodata_is_an_index_in_an_animated_png_and_is_refused_in_an_animated_gif(tmp_path):
    indices = np.stack([INDICES, np.roll(INDICES, 1)])
    (clip,) = clips_of(animate(tmp_path / "a.png", map(with_palette, indices)), nodata=2)
    np.testing.assert_array_equal(np.isnan(all_frames(clip)).all(axis=-1), indices == 2)
    with pytest.raises(InputError, match="--nodata cannot name an index"):
        clips_of(animate(tmp_path / "a.gif"), nodata=2)


def test_nodata_is_otherwise_the_stored_value(tmp_path):
    Image.fromarray(INDICES + np.uint16(4000)).save(path := tmp_path / "a.png")
    np.testing.assert_array_equal(np.isnan(read_still(str(path), Planes(nodata=4001))), INDICES == 1)
    for value in (-9999, 65536, 0.5):
        with pytest.raises(InputError, match="from 0 to 65535, so --nodata cannot be"):
            read_still(str(path), Planes(nodata=value))


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.png", "L"), ("a.png", "LA"), ("a.png", "P"), *((f"a.{end}", "L") for end in ("jpg", "bmp", "pgm", "gif"))],
)
def test_a_grey_image_has_no_channel(tmp_path, name, mode):
    Image.fromarray(FRAMES[0, ..., 0]).convert(mode).save(tmp_path / name)
    assert read_still(str(tmp_path / name), Planes()).shape == (16, 24)
    with pytest.raises(InputError, match="is grey"):
        read_still(str(tmp_path / name), Planes(channel=0))


@pytest.mark.parametrize(("name", "mode"), [("a.jpg", "RGB"), ("a.png", "RGB"), ("a.png", "P"), ("a.webp", "RGB")])
@pytest.mark.versions
def test_an_image_is_turned_and_mirrored_as_its_exif_tag_says(tmp_path, name, mode):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(FRAMES[0]).convert(mode).save(tmp_path / name, exif=exif, lossless=True)
        with Image.open(tmp_path / name) as image:
            shown = ImageOps.exif_transpose(image).convert("RGB")
        np.testing.assert_allclose(read_still(str(tmp_path / name), Planes()), shown, atol=2)


def test_radar_maps_are_frames_with_no_data_at_index_255():
    paths = sorted((shared_folder("samples") / "radar").glob("*.gif"))
    with Image.open(paths[0]) as image:
        missing = np.asarray(image) == 255
    (clip,) = clips_of(*paths[:2], nodata=255)
    assert 0.1 < missing.mean() < 0.9
    np.testing.assert_array_equal(np.isnan(next(clip.read([0]))).any(axis=-1), missing)
