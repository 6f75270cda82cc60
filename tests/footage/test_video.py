import struct

import av
import numpy as np
import pytest

from tacitflow.utils.errors import InputError
from tests.clips import all_frames, clips_of, panning, write_mp4, write_video

FRAMES = panning(3, (32, 48))


def test_a_lossless_video_gives_its_frames_in_rgb(tmp_path):
    frames = panning(5)
    (clip,) = clips_of(write_video(tmp_path / "a clip [1] é.mkv", frames, rate=24))
    assert (len(clip), clip.rate, clip.name) == (5, 24, "a clip [1] é")
    np.testing.assert_array_equal(all_frames(clip), frames)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *[(f"clip.{suffix}", "libx264") for suffix in ("mp4", "mkv", "ts", "avi", "h264")],
        ("clip.mpg", "mpeg2video"),
        ("clip.avi", "mpeg4"),
        ("clip.webm", "libvpx"),
    ],
)
@pytest.mark.versions
def test_seeking_finds_the_frames_that_playing_does(tmp_path, name, codec):
    path = write_video(tmp_path / name, panning(220, (32, 48), (0.5, 0)), codec, "yuv420p", rate=25, g="30", bf="2")
    with av.open(str(path)) as container:
        played = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    (clip,) = clips_of(path)
    assert len(clip) == len(played) == 220
    for places in ([0, 1], [29, 30, 31, 118, 219], [218, 219]):
        np.testing.assert_array_equal(np.stack(list(clip.read(places))), played[places])


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("turns", [0, 1, 2, 3])
@pytest.mark.versions
def test_a_phone_video_is_turned_and_mirrored_as_a_player_does(tmp_path, turns, mirror):
    frames = FRAMES[:2]
    stored = np.rot90(frames[:, :, ::-1] if mirror else frames, -turns, axes=(1, 2))
    (clip,) = clips_of(write_video(tmp_path / "phone.mov", stored, "png", "rgb24", rotation=90 * turns, mirror=mirror))
    np.testing.assert_array_equal(all_frames(clip), frames)


@pytest.mark.parametrize(("span", "black", "luma_steps", "chroma_steps"), [("tv", 16, 219, 224), ("pc", 0, 255, 255)])
@pytest.mark.parametrize(("space", "red", "blue"), [("bt709", 0.2126, 0.0722), ("smpte170m", 0.299, 0.114)])
@pytest.mark.versions
def test_colours_follow_the_standard_that_the_video_names(
    tmp_path, space, red, blue, span, black, luma_steps, chroma_steps
):
    """The stored values come from the equations of ITU-R BT.709 and BT.601. The wrong one is off by over 20 levels."""
    colours = np.array([[200, 40, 40], [40, 200, 40], [40, 40, 200], [220, 200, 30]])
    luma = colours @ [red, 1 - red - blue, blue] / 255
    chroma = (colours[:, [2, 0]] / 255 - luma[:, None]) / [2 - 2 * blue, 2 - 2 * red]
    stored = np.column_stack([black + luma_steps * luma, 128 + chroma_steps * chroma]).round().astype(np.uint8)
    with av.open(str(tmp_path / "colours.mp4"), "w") as container:
        stream = container.add_stream("libx264", 10, {"qp": "0", "colorspace": space, "color_range": span})
        stream.codec_context.height = stream.codec_context.width = 16
        for colour in stored:
            planes = colour.repeat([16 * 16, 8 * 8, 8 * 8]).reshape(-1, 16)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv420p")))
        container.mux(stream.encode())
    (clip,) = clips_of(tmp_path / "colours.mp4")
    assert np.abs(all_frames(clip) - colours[:, None, None]).max() <= 3


@pytest.mark.versions
def test_a_deep_video_keeps_its_bits(tmp_path):
    frames = 100 + panning(2)[..., 0].astype(np.uint16)
    (clip,) = clips_of(write_video(tmp_path / "deep.mkv", frames, pixels="gray16le"))
    np.testing.assert_array_equal(all_frames(clip), frames)


@pytest.mark.parametrize("tag", [b"title of the file", b"title of the stream"])
@pytest.mark.versions
def test_a_video_opens_whatever_the_encoding_of_its_tags(tmp_path, tag):
    frames, path = panning(2), tmp_path / "tagged.mkv"
    content = write_video(path, frames).read_bytes()
    assert content.count(tag) == 1
    path.write_bytes(content.replace(tag, tag.replace(b"e", "é".encode("latin-1"))))
    (clip,) = clips_of(path)
    np.testing.assert_array_equal(all_frames(clip), frames)


@pytest.mark.versions
def test_a_playlist_under_the_name_of_a_video_opens_no_other_file(tmp_path):
    write_mp4(tmp_path / "other.mp4", panning(3))
    playlist = tmp_path / "playlist.mp4"
    playlist.write_text("ffconcat version 1.0\nfile other.mp4\n")
    with playlist.open("rb") as file, av.open(file) as container:  # left to itself, FFmpeg follows it
        assert len(list(container.decode(video=0))) == 3
    with pytest.raises(InputError, match=r"playlist\.mp4 is cut off or is not a video"):
        clips_of(playlist)


@pytest.mark.parametrize("damage", ["empty", "text", "half"])
@pytest.mark.versions
def test_a_broken_video_is_named(tmp_path, damage):
    whole = write_mp4(tmp_path / "whole.mp4", panning(30)).read_bytes()
    content = {"empty": b"", "text": b"no video", "half": whole[: len(whole) // 2]}[damage]
    (tmp_path / "broken.mp4").write_bytes(content)
    with pytest.raises(InputError, match=r"broken\.mp4 is cut off"):
        clips_of(tmp_path / "broken.mp4")


def write_planes(path, planes, pixels, **options):
    """Two frames that store exactly these H x W planes."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", 10, options)
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *planes[0].shape, pixels
        for _ in range(2):
            frame = av.VideoFrame(encoder.width, encoder.height, pixels)
            for plane, values in zip(frame.planes, planes, strict=True):
                plane.update(np.pad(values, ((0, 0), (0, plane.line_size // values.itemsize - encoder.width))))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(("pixels", "bits"), [("yuv444p", 8), ("yuv444p10le", 10)])
@pytest.mark.parametrize("span", ["pc", "tv"])
@pytest.mark.versions
def test_ycgco_is_decoded(tmp_path, pixels, bits, span):
    levels = FRAMES[0] / 255 * (2**bits - 1) if span == "pc" else (16 + FRAMES[0] / 255 * 219) * 2 ** (bits - 8)
    stored = levels @ np.array([[1, -1, 2], [2, 2, 0], [1, -1, -2]]) / 4 + np.array([0, 1, 1]) * 2 ** (bits - 1)
    planes = stored.round().clip(0, 2**bits - 1).astype("u1" if bits == 8 else "u2").transpose(2, 0, 1).copy()
    (clip,) = clips_of(write_planes(tmp_path / "a.mkv", planes, pixels, colorspace="ycgco", color_range=span))
    assert np.abs(all_frames(clip) / (1 if bits == 8 else 257) - FRAMES[0]).max() <= 2


@pytest.mark.versions
def test_a_colour_space_that_cannot_be_converted_is_named(tmp_path):
    path = write_planes(tmp_path / "a.mkv", FRAMES[0].transpose(2, 0, 1).copy(), "yuv444p", colorspace="ictcp")
    with pytest.raises(InputError, match=r"a\.mkv is in a colour space"):
        clips_of(path)


def test_a_channel_is_picked_and_flags_that_cannot_apply_are_refused(tmp_path):
    colour, grey = (
        write_video(tmp_path / "a.mkv", FRAMES),
        write_video(tmp_path / "b.mkv", FRAMES[..., 0], pixels="gray"),
    )
    np.testing.assert_array_equal(all_frames(clips_of(colour, channel=2)[0]), FRAMES[..., 2])
    for path, flags, complaint in [
        (grey, {"channel": 0}, "is grey"),
        (colour, {"channel": 3}, "from 0 to 2"),
        (colour, {"z": 0}, "--z is for stacks"),
        (colour, {"axes": "TYX"}, "--axes is for stacks"),
        (grey, {"nodata": -9999}, "from 0 to 255"),
    ]:
        with pytest.raises(InputError, match=complaint):
            clips_of(path, **flags)


@pytest.mark.parametrize(("pixels", "value"), [("gray", 200), ("gray10le", 1000), ("gray12le", 4095), ("gray16le", 9)])
@pytest.mark.versions
def test_nodata_is_the_stored_value(tmp_path, pixels, value):
    stored = (value - np.arange(16 * 16).reshape(16, 16) % 3).astype("u1" if pixels == "gray" else "u2")
    (clip,) = clips_of(write_planes(tmp_path / "a.mkv", [stored], pixels), nodata=value)
    np.testing.assert_array_equal(np.isnan(all_frames(clip)[0]), stored == value)


@pytest.mark.parametrize(
    ("options", "warning"),
    [({}, None), ({"flags": "+ildct"}, "is interlaced")],
)
@pytest.mark.versions
def test_what_distorts_speeds_is_warned_of(tmp_path, caplog, options, warning):
    clips_of(write_mp4(tmp_path / "a.mp4", FRAMES, **options))
    assert [warning in message for message in caplog.messages] == [True] * bool(warning)


@pytest.mark.parametrize(("rotation", "aspect"), [(0, 4 / 3), (90, 3 / 4)])
@pytest.mark.versions
def test_pixels_that_are_not_square_have_their_aspect(tmp_path, rotation, aspect):
    (clip,) = clips_of(write_mp4(tmp_path / "a.mp4", FRAMES, rotation=rotation, aspect="4/3"))
    assert clip.pixel_aspect == pytest.approx(aspect)


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "mjpeg"), ("a.mkv", "ffv1"), ("a.y4m", "")])
@pytest.mark.versions
def test_a_huge_frame_is_refused_from_the_header(tmp_path, name, codec):
    path, frames = tmp_path / name, np.zeros((2, 258, 258, 3), np.uint8)
    if codec:
        content = write_video(path, frames, codec, "yuvj420p" if codec == "mjpeg" else "yuv420p").read_bytes()
        for layout, before in [("<II", ()), (">HH", ()), (">BBHBBH", (0xB0, 0x82, 0xBA, 0x82))]:
            sizes = ((*before[:2], side, *before[2:], side) for side in (258, 20_000))
            content = content.replace(*(struct.pack(layout, *each) for each in sizes))
    else:
        content = b"YUV4MPEG2 W20000 H20000 F25:1 Ip A1:1 C420\nFRAME\n" + bytes(1000)
    path.write_bytes(content)
    with pytest.raises(InputError, match="20000 x 20000 px, over the limit"):
        clips_of(path)


def test_real_videos_open(real_data):
    clips = {clip.name: clip for clip in clips_of(real_data / "videos")}
    assert sorted(clips) == ["bigbuckbunny", "bottle-detection", "car-detection"]
    with av.open(clips["car-detection"].url) as container:
        *_, last = played = list(container.decode(video=0))
    assert len(clips["car-detection"]) == len(played)
    np.testing.assert_array_equal(next(clips["car-detection"].read([len(played) - 1])), last.to_ndarray(format="rgb24"))
