"""The scene moves 2 px right and 1 px down in each 1/30 s, or in each frame if frames have no times."""

import numpy as np
import pytest
import tifffile

from tacitflow.footage.clip import Calibration, Clip
from tacitflow.footage.search.account import Account
from tacitflow.footage.search.finding import Footage
from tests.clips import panning, write_frames
from tests.results import rows_of, trust_every_vector

SLOWING = np.cumsum([0, 1, 1, 1, 3, 3]) / 30
JITTERY = np.cumsum([0, 1.05, 0.95, 1.1, 0.9]) / 30
STACK = Calibration((0.65, 0.65), "um", 30)


class Clocks(Clip):
    """Each frame is filled with how far the scene has moved, in hundreds of steps."""

    url, name = "clip.tif", "clip"

    def __init__(self, times=None, moments=range(4), **facts):
        self.times, self.moments = times, moments if times is None else range(len(times))
        vars(self).update(facts)

    def __len__(self):
        return len(self.moments)

    def read(self, places):
        for place in places:
            frame = np.full((16, 16), (self.moment(place) if self.times is None else 30 * self.times[place]) / 100)
            frame[8:] = 1
            yield frame

    def moment(self, place):
        return self.moments[place]

    def seconds(self, place):
        return None if self.times is None else self.times[place]


class DoubleFrames(Clocks):
    double_frames, runs = True, (range(2), range(2, 4))


@pytest.fixture
def measure(command, monkeypatch, tmp_path):
    def flows(_, first, second, **__):
        return [np.full((16, 16, 2), (200, 100), np.float32) * (second - first)[0, 0, 0]]

    def run(clip, *flags, formats="csv,tiff"):
        (tmp_path / clip.url).touch()
        monkeypatch.setattr("tacitflow.cli.predict.footage_from", lambda *_, **__: Footage([clip], Account("Paired ")))
        return command("predict", clip.url, "-o", "out", "-f", formats, "--overwrite", *flags)

    monkeypatch.setattr("tacitflow.inference.estimator.FlowEstimator._flows", flows)
    trust_every_vector(monkeypatch)
    return run


def assert_speed(result, unit, u, v):
    rows = rows_of(result.folder / "speed.csv")
    in_table = [[float(row[f"mean_{axis}_{unit}"]) for axis in "uv"] for row in rows]
    for velocity in (in_table, tifffile.imread(result.folder / "flow.tif")[:, :2, 0, 0]):
        np.testing.assert_allclose(velocity, [(u, v)] * len(rows), rtol=1e-4)
    return rows


@pytest.mark.parametrize(("text", "seconds"), [("200us", 2e-4), ("5 µs", 5e-6), ("0.5min", 30), ("2e-3", 0.002)])
def test_an_interval_has_a_unit(measure, text, seconds):
    assert_speed(measure(Clocks(), "--frame-interval", text), "px_per_s", 2 / seconds, 1 / seconds)


def test_the_scales_of_a_file_are_used_when_asked_for_and_flags_win(measure):
    clip = Clocks(calibration=STACK)
    assert_speed(result := measure(clip), "px_per_frame", 2, 1)
    assert "a pixel size of 0.65 um and a frame interval of 30 s; add --calibrated" in result.out
    assert_speed(measure(clip, "--calibrated"), "um_per_s", 0.043333, 0.021667)
    assert_speed(measure(clip, "--calibrated", "--pixel-size", "3mm"), "mm_per_s", 0.2, 0.1)
    assert_speed(measure(clip, "--calibrated", "--frame-interval", 1), "um_per_s", 1.3, 0.65)


def test_oblong_pixels_scale_each_axis_and_a_missing_scale_is_named(measure):
    assert_speed(result := measure(Clocks(calibration=Calibration((1, 4), "um")), "--calibrated"), "um_per_frame", 2, 4)
    assert "no frame interval" in result.err
    with tifffile.TiffFile(result.folder / "flow.tif") as tiff:
        assert tiff.pages.first.resolution == (1, 0.25)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_falling_frame_rate_gives_one_speed_or_a_refusal(measure, stride):
    clip = Clocks(SLOWING)
    rows = assert_speed(measure(clip, "--calibrated", "--stride", stride), "px_per_s", 60, 30)
    assert [float(row["time_s"]) for row in rows] == pytest.approx(SLOWING[:-stride])
    assert_speed(result := measure(clip, "--stride", stride), "px_per_frame", 2, 1)
    assert "scaled to a frame of 33.33 ms" in result.err
    assert "from 33.33 ms to 100 ms apart" in measure(clip, "--frame-interval", "33ms").refusal()


def test_the_times_of_displacements_follow_the_same_rules(measure):
    clip, flags = Clocks(SLOWING), ("--reference", 0)
    assert "no one --frame-interval fits" in measure(clip, *flags, "--frame-interval", "33ms").refusal()
    assert "the time is scaled to a frame of 33.33 ms" in measure(clip, *flags).err
    rows = rows_of(measure(clip, *flags, "--calibrated").folder / "speed.csv")
    assert [float(row["time_s"]) for row in rows] == pytest.approx(SLOWING)


def test_jitter_is_evened_out_with_no_warning(measure):
    assert_speed(result := measure(Clocks(JITTERY), "--frame-interval", "1ms"), "px_per_s", 2000, 1000)
    assert "warning" not in result.err
    assert "frame 2 of clip.tif is not after" in measure(Clocks([0, 0.1, 0.1, 0.2])).refusal()


def test_a_pair_across_a_gap_spans_the_missing_frames(measure):
    rows = assert_speed(measure(Clocks(moments=[0, 1, 5, 6]), "--frame-interval", 2), "px_per_s", 1, 0.5)
    assert [row["time_s"] for row in rows] == ["0", "2", "10"]


def test_the_wide_pixels_of_a_video_count_as_wide(measure):
    assert_speed(measure(Clocks(pixel_aspect=1.5)), "px_per_frame", 3, 1)
    assert_speed(measure(Clocks(pixel_aspect=1.5), "--pixel-size", "2mm"), "mm_per_frame", 6, 2)


@pytest.mark.parametrize(("flags", "speeds"), [([], [2, 2]), (["--gaps", "ignore"], [2, 4])])
def test_an_uneven_step_lasts_as_long_as_the_names_say(command, tmp_path, flags, speeds):
    write_frames(tmp_path / "clip", panning(4)[[0, 1, 3]], ["t0.png", "t10.png", "t30.png"])
    rows = rows_of(command("predict", "clip", "-o", "speed.csv", *flags).folder)
    assert [float(row["mean_u_px_per_frame"]) for row in rows] == pytest.approx(speeds, abs=0.1)


def test_double_frames_have_no_times_and_no_interval_from_the_file(measure):
    clip = DoubleFrames(calibration=STACK)
    assert_speed(result := measure(clip, "--calibrated"), "um_per_frame", 1.3, 0.65)
    assert "no time between the two exposures" in result.err
    rows = assert_speed(result := measure(clip, "--frame-interval", "200us"), "px_per_s", 10000, 5000)
    assert "time_s" not in rows[0]
    with tifffile.TiffFile(result.folder / "flow.tif") as tiff:
        assert "finterval" not in tiff.imagej_metadata


def test_an_imagej_stack_gives_micrometres_a_second(command, tmp_path):
    frames, described = panning(2, (32, 48), (2, 0))[..., 0], {"axes": "TYX", "unit": "um", "finterval": 30}
    tifffile.imwrite(tmp_path / "cells.tif", frames, imagej=True, resolution=(1 / 0.65,) * 2, metadata=described)
    (row,) = rows_of(command("predict", "cells.tif", "-o", "speed.csv", "--calibrated").folder)
    assert float(row["median_speed_um_per_s"]) == pytest.approx(0.0433, rel=0.03)


def test_formats_without_speeds_point_to_all_that_have_them(measure):
    assert "in tiff, csv, nc or vectors" in measure(Clocks(calibration=STACK), formats="flo").out
    result = measure(Clocks(SLOWING), formats="flo")
    assert "tiff, csv, nc and vectors hold speeds" in result.out + result.err
