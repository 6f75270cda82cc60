from fractions import Fraction

import av
import numpy as np
import pytest

from tacitflow.footage.readers.timestamps import find_timing
from tests.clips import clips_of, panning, write_mp4, write_video

FRAMES = panning(30, (16, 16), (0.5, 0))
MS = Fraction(1, 1000)


@pytest.mark.parametrize(
    ("suffix", "rate"),
    [("mkv", 30), ("mkv", 240), ("mkv", Fraction(60000, 1001)), ("flv", 30), ("mp4", 30), ("avi", 1000), ("ts", 24)],
)
def test_a_constant_rate_is_exact_however_the_container_rounds_times(tmp_path, caplog, suffix, rate):
    (clip,) = clips_of(write_mp4(tmp_path / f"a.{suffix}", FRAMES, rate=rate))
    assert (clip.calibration.interval, clip.seconds(1), caplog.messages) == (float(1 / rate), None, [])


@pytest.mark.parametrize("suffix", ["mkv", "mp4", "ts"])
def test_a_rate_that_falls_gives_each_frame_its_exact_time(tmp_path, suffix):
    times = np.cumsum([0] + [1 / 30] * 19 + [1 / 10] * 10)
    (clip,) = clips_of(write_mp4(tmp_path / f"a.{suffix}", FRAMES, rate=30, times=times))
    assert [clip.seconds(place) for place in range(30)] == pytest.approx(times)
    assert (clip.calibration.interval, clip.runs) == (pytest.approx(1 / 30), [range(30)])


def test_a_frame_that_the_camera_dropped_is_counted(tmp_path, caplog):
    numbers = np.delete(np.arange(31), 12)
    (clip,) = clips_of(write_video(tmp_path / "a.mkv", FRAMES, rate=240, times=numbers / 240))
    assert [clip.seconds(place) for place in range(30)] == pytest.approx(numbers / 240)
    assert [clip.moment(place) for place in range(30)] == numbers.tolist()
    assert "lacks frames in 1 place, first before frame 12" in caplog.text


def test_the_pauses_between_double_frames_are_not_dropped_frames(tmp_path, caplog):
    (clip,) = clips_of(write_video(tmp_path / "a.mkv", FRAMES, times=np.cumsum([0.1, 0.002] * 15)))
    assert (clip.moment(29), clip.seconds(1), caplog.messages) == (29, pytest.approx(0.002), [])


def test_a_bare_stream_has_no_interval(tmp_path):
    (clip,) = clips_of(write_mp4(tmp_path / "a.h264", FRAMES))
    assert (clip.calibration.interval, clip.seconds(1)) == (None, None)


@pytest.mark.parametrize("rate", [12.5, 23.976, 30, 47.3, 120, 240, 480])
def test_rounded_times_are_constant_with_no_rate_stated(rate):
    timing = find_timing(np.rint(0.3 + np.arange(500) * 1000 / rate), MS)
    assert timing == (pytest.approx(1 / rate, rel=2e-4), None)


def test_times_that_were_rounded_in_an_earlier_container_are_constant():
    assert find_timing(90 * np.rint(np.arange(50) * 1000 / 30), Fraction(1, 90_000)) == (1 / 30, None)


@pytest.mark.parametrize(
    ("steps", "tick"),
    [
        ([1] * 9 + [2] + [1] * 9, Fraction(1, 30)),  # a dropped frame, where a tick is a frame
        ([1] * 9 + [2] + [1] * 9, MS),
        ([33] * 20 + [34] * 20, MS),
        ([3000, 3020, 2975, 3011, 2994], Fraction(1, 90_000)),  # a phone's jitter
    ],
)
def test_uneven_times_are_not_taken_for_rounding(steps, tick):
    stamps = np.cumsum([0, *steps])
    timing = find_timing(stamps, tick, [len(steps) / (int(stamps[-1]) * tick)])
    assert timing.seconds == pytest.approx(stamps * float(tick))


@pytest.mark.parametrize(
    ("stored", "tag", "true"),
    [(30, "240.000000", 240), (30, "0.5", 0.5), (240, "240", 240), (15, "30.000000", 15), (30, "fast", 30)],
)
def test_androids_slow_motion_and_time_lapse_have_their_rate_of_capture(tmp_path, stored, tag, true):
    plain, path = write_mp4(tmp_path / "plain.mp4", FRAMES, rate=stored), tmp_path / "phone.mp4"
    with av.open(str(plain)) as source, av.open(str(path), "w", options={"movflags": "use_metadata_tags"}) as target:
        target.metadata["com.android.capture.fps"] = tag
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            target.mux(packet)
    (clip,) = clips_of(path)
    assert (clip.calibration.interval, clip.rate, clip.moment(29)) == (pytest.approx(1 / true), stored, 29)
