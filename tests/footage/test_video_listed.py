"""Videos that are known only by what their containers list."""

import subprocess
import sys

import av
import numpy as np
import pytest

from tacitflow.footage.planes import Planes
from tacitflow.footage.readers.video_listed import ListedVideo, listed_length
from tacitflow.utils.errors import InputError
from tests.clips import all_frames, clips_of, panning, write_mp4, write_video

FRAMES = panning(90, (32, 48), (0.5, 0))


def listed(path):
    size = path.stat().st_size
    return ListedVideo(str(path), size, *listed_length(str(path), size), Planes())


@pytest.mark.parametrize(
    ("suffix", "codec", "more"),
    [
        ("mp4", "libx264", {"rotation": 90}),
        ("mp4", "libx264", {"x264-params": "open-gop=1:bframes=3:b-adapt=0:scenecut=0"}),
        ("mkv", "libx264", {"rate": 30}),
        ("ts", "libx264", {}),
        ("webm", "libvpx", {"rate": 24}),
        ("avi", "mpeg4", {}),
    ],
)
def test_a_seek_gives_the_frames_that_decoding_it_all_does(tmp_path, suffix, codec, more):
    path = write_video(tmp_path / f"a.{suffix}", FRAMES, codec, "yuv420p", g="12", **more)
    clip, whole = listed(path), all_frames(*clips_of(path))
    assert len(clip) == 90
    for places in ([0, 1], [9, 10, 11, 12, 13], [22], [23, 24], [2, 80, 89]):
        np.testing.assert_array_equal(list(clip.read(places)), whole[places])


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_falling_rate_repeats_frames_and_skips_none(tmp_path, suffix):
    times = np.cumsum([0] + [1 / 30] * 44 + [1 / 10] * 45)
    path = write_mp4(tmp_path / f"a.{suffix}", FRAMES, rate=30, times=times)
    shown = all_frames(listed(path))
    changes = [0, *(place for place in range(1, len(shown)) if (shown[place] != shown[place - 1]).any())]
    lacking = 2 * (suffix == "mp4")  # FFmpeg ends that file's listed length at the last time of decoding
    np.testing.assert_array_equal(shown[changes], all_frames(*clips_of(path))[: 90 - lacking])


def test_a_bare_stream_lists_nothing(tmp_path):
    path = write_mp4(tmp_path / "a.h264", FRAMES[:5])
    assert listed_length(str(path), path.stat().st_size) is None


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_the_missing_half_of_a_file_is_an_error_and_the_rest_is_read(tmp_path, suffix):
    flags = {"movflags": "faststart"} if suffix == "mp4" else {}
    path = write_mp4(tmp_path / f"a.{suffix}", FRAMES, g="10", **flags)
    whole = all_frames(*clips_of(path))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    np.testing.assert_array_equal(list(listed(path).read([11, 12])), whole[11:13])
    with pytest.raises(InputError, match="cut off or damaged"):
        list(listed(path).read([70]))


@pytest.mark.parametrize(("suffix", "marked"), [("mp4", True), ("mp4", False), ("mkv", False)])
def test_a_cover_picture_is_not_the_video(tmp_path, suffix, marked):
    path = tmp_path / f"a.{suffix}"
    with av.open(str(path), "w") as container:
        for_cover, for_video = container.add_stream("mjpeg", 10), container.add_stream("libx264", 10)
        for_cover.disposition = av.stream.Disposition.attached_pic.value * marked
        contents = {for_cover: (FRAMES[:1, :16, :16], "yuvj420p"), for_video: (FRAMES[:6], "yuv420p")}
        for stream, (frames, pixels) in contents.items():
            encoder = stream.codec_context
            encoder.height, encoder.width, encoder.pix_fmt = *frames.shape[1:3], pixels
        for stream, (frames, _) in contents.items():
            for frame in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame))))
            container.mux(stream.encode())
    assert all_frames(*clips_of(path)).shape == all_frames(listed(path)).shape == (6, 32, 48, 3)


@pytest.mark.slow
def test_training_and_evaluating_import_pyav_only_for_a_video():
    code = "import sys, tacitflow.plugins, tacitflow.cli.train, tacitflow.cli.evaluate; assert 'av' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
