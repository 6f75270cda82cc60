"""Tracks, on footage whose motion is known."""

import signal
import tracemalloc

import numpy as np
import pytest
import tifffile

from tacitflow import load
from tests.clips import all_frames, clips_of, panning, write_frames
from tests.lab_scenes import beads, cell
from tests.results import rows_of

GRID = np.mgrid[8:50:6, 8:40:4].reshape(2, -1).T


@pytest.fixture(scope="module")
def track():
    """T x N x 2 places, and T x N bool."""
    estimator = load(device="cpu")
    return lambda *given: [np.stack(each) for each in zip(*estimator.track(*given), strict=True)][1:]


def test_points_are_followed_from_their_own_frames_until_they_leave(command, tmp_path):
    clip = write_frames(tmp_path / "clip", panning(4))
    (tmp_path / "points.csv").write_text("id,x,y,frame\n=cell,20,20,0\nedge,60,20,0\nlate,30.5,10,2\n")
    rows = rows_of(command("track", clip, "--points", "points.csv", "-o", "tracks.csv").folder)
    assert list(rows[0]) == ["id", "frame", "x", "y", "visible"]
    found = {(row["id"], int(row["frame"])): (float(row["x"]), float(row["y"]), int(row["visible"])) for row in rows}
    assert found["'=cell", 3] == pytest.approx((26, 23, 1), abs=0.1)
    assert found["late", 3] == pytest.approx((32.5, 11, 1), abs=0.1)
    assert [found["edge", frame][2] for frame in range(4)] == [1, 1, 0, 0]
    assert len(rows) == 10
    assert "exists" in command("track", clip, "--grid", 16, "-o", "tracks.csv").refusal()
    assert (
        "is one of the inputs"
        in command("track", clip, "--points", "points.csv", "-o", "points.csv", "--overwrite").refusal()
    )

    video = all_frames(clips_of(command("track", clip, "--grid", 16, "-o", "tracks.mp4").folder)[0])
    assert video.shape == (4, 48, 64, 3)


def test_a_point_that_is_covered_stays_hidden():
    frames = panning(5, (64, 96), step=(0, 0))
    for time, frame in enumerate(frames):
        frame[16:48, 6 * time : 6 * time + 32] = panning(1, (32, 32), seed=3)[0]
    *_, last = load(device="cpu").track(frames, [[42, 32], [85, 32], [16, 32]])
    assert last.visible.tolist() == [False, True, True]
    assert last.points[1:] == pytest.approx(np.array([[85, 32], [40, 32]]), abs=0.3)


@pytest.mark.parametrize("other", ["black", "another scene"])
def test_points_step_over_a_frame_that_does_not_show_them(track, caplog, other):
    frames = panning(5)
    frames[2] = 0 if other == "black" else panning(1, seed=1)
    places, visible = track(frames, GRID)
    assert not visible[2].any()
    assert visible[3:].all()
    assert places[4] == pytest.approx(GRID + np.array([8, 4]), abs=0.2)
    assert f"frame 2 of the array ({'no texture' if other == 'black' else 'cut'})" in caplog.text


def test_no_point_crosses_a_cut_but_later_ones_start_after_it(track, caplog):
    starts = np.arange(len(GRID)) % 2 * 2
    _, visible = track(np.concatenate([panning(2), panning(3, seed=1)]), GRID, starts)
    assert (visible[3:] == (starts == 2)).all()
    assert caplog.text.count("(cut)") == 1


def test_beads_in_random_steps_are_all_kept(track):
    frames, truth = beads(7)
    places, visible = track(frames, truth[0])
    assert visible.all()
    assert places == pytest.approx(truth, abs=0.2)


def test_a_point_with_nothing_to_follow_is_not_visible(track):
    grid = np.mgrid[4:128:8, 4:128:8].reshape(2, -1).T
    places, visible = track(cell([0, 2, 4])[0], grid)
    away = np.hypot(*(grid - (128 / 3, 64)).T) - 14
    assert visible[:, away < 0].all()
    assert not visible[:, away > 10].any()
    assert (places[2] - grid)[visible[2]].mean(axis=0) == pytest.approx((4, 0), abs=0.2)


def test_a_gap_is_named_and_the_times_know_it(command, tmp_path):
    clip = write_frames(tmp_path / "clip", panning(4), ["f02.png", "f03.png", "f08.png", "f09.png"])
    result = command("track", clip, "--grid", 32, "-o", "tracks.csv", "--frame-interval", "0.5s")
    assert f"across the gap between {clip}/f03.png and {clip}/f08.png" in result.err
    assert [row["time_s"] for row in rows_of(result.folder) if row["id"] == "0"] == ["0", "0.5", "3", "3.5"]


def test_a_calibrated_stack_gives_times_and_takes_points_in_its_unit(command, tmp_path):
    scales = {"resolution": (2, 2), "metadata": {"axes": "TYX", "unit": "um", "finterval": 30}}
    tifffile.imwrite(tmp_path / "cells.tif", panning(2)[..., 0], imagej=True, **scales)
    line = ("track", "cells.tif", "--points", "points.csv", "-o", "tracks.csv")
    (tmp_path / "points.csv").write_text(" ,X,Y\n1,10,12\n")
    assert "'x (px)'" in command(*line).refusal()
    (tmp_path / "points.csv").write_text("X (\N{MICRO SIGN}m),Y [nm]\n10,12000\n")
    first, second = rows_of(command(*line).folder)
    assert (first["x"], first["y"], second["time_s"]) == ("20.000", "24.000", "30")


def test_a_point_needs_little_more_memory_than_its_patch(track):
    def peak(count):
        tracemalloc.start()
        track(panning(2), np.random.default_rng(0).uniform(0, 47, (count, 2)))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert (peak(8192) - peak(4096)) / 4096 * 100_000 < 500e6


def test_the_next_run_removes_the_draft_of_a_killed_one(command, process, tmp_path):
    (tmp_path / "killer.py").write_text(
        "import os, sys\n"
        "sys.addaudithook(lambda event, of: event == 'os.rename' and '.csv' in str(of) and os.kill(os.getpid(), 9))"
    )
    line = ("track", write_frames(tmp_path / "clip", panning(2)), "--grid", 16, "-o", "out/tracks.csv")
    assert process(*line, "--plugin", "killer").code == -signal.SIGKILL
    assert any((tmp_path / "out").iterdir())
    assert [command(*line).folder] == list((tmp_path / "out").iterdir())
