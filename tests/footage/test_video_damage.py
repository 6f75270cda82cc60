import av
import numpy as np
import pytest

from tacitflow.footage.planes import Planes
from tacitflow.footage.search.finding import find_footage
from tacitflow.utils.errors import InputError
from tests.clips import all_frames, clips_of, panning, write_mp4, write_video

FRAMES = panning(36, (48, 64))
H264 = {"codec": "libx264", "pixels": "yuv420p", "g": "12", "bf": "2"}
KINDS = {
    "h264.mkv": H264,
    "ffv1.mkv": {"level": "3", "g": "1"},
    "h264.ts": H264,
    "mjpeg.avi": {"codec": "mjpeg", "pixels": "yuvj420p"},
    "faststart.mp4": H264 | {"movflags": "faststart"},
    "fragments.mp4": H264 | {"movflags": "frag_keyframe+empty_moov"},
}


def whole(path):
    """The file's bytes, its frames, and where its packets start."""
    write_video(path, FRAMES, rate=30, **KINDS[path.name])
    with av.open(str(path)) as container:
        starts = [packet.pos for packet in container.demux() if packet.size]
    return path.read_bytes(), all_frames(clips_of(path)[0]), starts


def assert_sound(clip, frames):
    """Each frame is the one that the whole file has at its time, and each pair is of neighbours."""
    moments = np.array([clip.moment(place) for place in range(len(clip))])
    np.testing.assert_array_equal(all_frames(clip), frames[moments])
    assert set(np.diff(moments)[clip.starts(1)]) == {1}
    assert (clip.calibration.interval, clip.seconds(0)) == (1 / 30, None)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("into_packet", [0, 10])
@pytest.mark.versions
def test_a_cut_off_video_gives_its_whole_frames_and_their_count(tmp_path, caplog, name, into_packet):
    content, frames, starts = whole(path := tmp_path / name)
    assert not caplog.messages
    path.write_bytes(content[: starts[20] + (into_packet or name.endswith(".ts"))])
    (clip,) = clips_of(path)
    assert caplog.messages == [f"{path} is cut off: read {len(clip)} frames."]
    assert 18 <= len(clip) <= 20
    assert_sound(clip, frames)


@pytest.mark.parametrize("name", ["h264.ts", "faststart.mp4", "ffv1.mkv"])
@pytest.mark.versions
def test_frames_that_depend_on_a_damaged_packet_are_left_out(tmp_path, caplog, name):
    content, frames, starts = whole(path := tmp_path / name)
    at = starts[17] + 500 * (name == "ffv1.mkv")
    path.write_bytes(
        content[:at] + (b"" if name == "h264.ts" else bytes(20)) + content[at + (188, 20)[name != "h264.ts"] :]
    )
    (clip,) = clips_of(path)
    assert f"read {len(clip)} frames, and left out" in caplog.text
    assert 24 <= len(clip) < 36
    assert clip.frame_name(len(clip) - 1) == "000035"
    assert_sound(clip, frames)


@pytest.mark.versions
def test_frames_that_depend_on_a_missing_packet_are_left_out(tmp_path, caplog):
    source = write_mp4(tmp_path / "whole.mkv", FRAMES, rate=30, g="12", bf="0")
    with av.open(str(source)) as old, av.open(str(tmp_path / "a.mkv"), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for number, packet in enumerate(old.demux()):
            if packet.size and number != 17:
                packet.stream = stream
                new.mux(packet)
    (clip,) = clips_of(tmp_path / "a.mkv")
    assert clip.runs == [range(17), range(17, 29)]
    assert "damaged after frame 16" in caplog.text
    assert_sound(clip, all_frames(clips_of(source)[0]))


@pytest.mark.versions
def test_no_pair_spans_a_chunk_that_an_avi_file_has_lost(tmp_path):
    content, frames, starts = whole(path := tmp_path / "mjpeg.avi")
    path.write_bytes(content[: starts[17] - 8] + bytes(8) + content[starts[17] :])
    (clip,) = clips_of(path)
    assert clip.runs == [range(17), range(17, 34)]
    np.testing.assert_array_equal(all_frames(clip), np.delete(frames, [17, 18], axis=0))


def test_damage_that_was_not_looked_for_is_an_error_where_it_is_read(tmp_path):
    content, frames, starts = whole(path := tmp_path / "faststart.mp4")
    path.write_bytes(content[: starts[17]] + bytes(20) + content[starts[17] + 20 :])
    found = list(find_footage([str(path)], Planes(), check=False).clips[0].tolerant(range(36)))
    read = [place for place, frame in enumerate(found) if not isinstance(frame, InputError)]
    assert 22 <= len(read) < 36
    assert str(found[20]).endswith("damaged at frame 20.")
    np.testing.assert_array_equal([found[place] for place in read], frames[read])


@pytest.mark.parametrize("suffix", ["ts", "h264"])
def test_a_change_of_size_is_named_by_its_frame(tmp_path, caplog, suffix):
    parts = [write_mp4(tmp_path / f"{side}.{suffix}", FRAMES[:8, :side], bf="0").read_bytes() for side in (48, 32)]
    (tmp_path / f"a.{suffix}").write_bytes(b"".join(parts))
    (clip,) = clips_of(tmp_path / f"a.{suffix}")
    assert "changes size at frame 8, from 48 x 64 to 32 x 64" in caplog.text
    pairs = clip.pairs(clip.starts(1), 1)
    assert [next(pairs)[1].shape[:2] for _ in range(7)] == [(48, 64)] * 7
    with pytest.raises(InputError, match=r"frame 8 of .* is 32 x 64"):
        next(pairs)
