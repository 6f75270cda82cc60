import av
import numpy as np
import pytest

from tacitflow.utils.errors import InputError
from tests.clips import all_frames, clips_of, panning, write_mp4, write_video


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
def test_seeking_finds_the_frames_that_playing_does(tmp_path, name, codec):
    path = write_video(tmp_path / name, panning(220, (32, 48), (0.5, 0)), codec, "yuv420p", rate=25, g="30", bf="2")
    with av.open(str(path)) as container:
        played = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    (clip,) = clips_of(path)
    assert len(clip) == len(played) == 220
    for places in ([0, 1], [29, 30, 31, 118, 219], [218, 219]):
        np.testing.assert_array_equal(np.stack(list(clip.read(places))), played[places])


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_phone_video_is_turned_upright(tmp_path, turns):
    frames = panning(2)
    stored = np.rot90(frames, -turns, axes=(1, 2))
    (clip,) = clips_of(write_video(tmp_path / "phone.mov", stored, "libx264rgb", "rgb24", rotation=90 * turns, qp="0"))
    np.testing.assert_array_equal(all_frames(clip), frames)


@pytest.mark.parametrize(("span", "black", "luma_steps", "chroma_steps"), [("tv", 16, 219, 224), ("pc", 0, 255, 255)])
@pytest.mark.parametrize(("space", "red", "blue"), [("bt709", 0.2126, 0.0722), ("smpte170m", 0.299, 0.114)])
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


def test_a_deep_video_keeps_its_bits(tmp_path):
    frames = 100 + panning(2)[..., 0].astype(np.uint16)
    (clip,) = clips_of(write_video(tmp_path / "deep.mkv", frames, pixels="gray16le"))
    np.testing.assert_array_equal(all_frames(clip), frames)


@pytest.mark.parametrize("tag", [b"title of the file", b"title of the stream"])
def test_a_video_opens_whatever_the_encoding_of_its_tags(tmp_path, tag):
    frames, path = panning(2), tmp_path / "tagged.mkv"
    content = write_video(path, frames).read_bytes()
    assert content.count(tag) == 1
    path.write_bytes(content.replace(tag, tag.replace(b"e", "é".encode("latin-1"))))
    (clip,) = clips_of(path)
    np.testing.assert_array_equal(all_frames(clip), frames)


def test_a_playlist_under_the_name_of_a_video_opens_no_other_file(tmp_path):
    write_mp4(tmp_path / "other.mp4", panning(3))
    playlist = tmp_path / "playlist.mp4"
    playlist.write_text("ffconcat version 1.0\nfile other.mp4\n")
    with playlist.open("rb") as file, av.open(file) as container:  # left to itself, FFmpeg follows it
        assert len(list(container.decode(video=0))) == 3
    with pytest.raises(InputError, match=r"playlist\.mp4 is cut off or is not a video"):
        clips_of(playlist)


@pytest.mark.parametrize("damage", ["empty", "text", "half"])
def test_a_broken_video_is_named(tmp_path, damage):
    whole = write_mp4(tmp_path / "whole.mp4", panning(30)).read_bytes()
    content = {"empty": b"", "text": b"no video", "half": whole[: len(whole) // 2]}[damage]
    (tmp_path / "broken.mp4").write_bytes(content)
    with pytest.raises(InputError, match=r"broken\.mp4 is cut off"):
        clips_of(tmp_path / "broken.mp4")


def test_real_videos_open(real_data):
    clips = {clip.name: clip for clip in clips_of(real_data / "videos")}
    assert sorted(clips) == ["bigbuckbunny", "bottle-detection", "car-detection"]
    with av.open(clips["car-detection"].url) as container:
        *_, last = played = list(container.decode(video=0))
    assert len(clips["car-detection"]) == len(played)
    np.testing.assert_array_equal(next(clips["car-detection"].read([len(played) - 1])), last.to_ndarray(format="rgb24"))
