"""Displacement from a reference frame, and tracks, on footage whose motion is known."""

import csv

import numpy as np
import pytest
import tifffile

from tacitflow import load
from tacitflow.inference.motion.sampling import grid_of, sample
from tests.clips import all_frames, clips_of, panning, write_frames

STEP = np.array([0.7, -0.4])
INNER = np.s_[..., 12:-12, 12:-12, :]


@pytest.fixture
def biased(monkeypatch):
    """The real network, but a tenth short, so that a sum of its flows drifts."""
    from tacitflow.inference.estimator import FlowEstimator

    flows = FlowEstimator._flows
    monkeypatch.setattr(FlowEstimator, "_flows", lambda *given, **more: [0.9 * f for f in flows(*given, **more)])
    return load(device="cpu")


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_cubic_sampling_does_not_shift_a_smooth_image():
    grid = grid_of(np.zeros((16, 16)))
    points = np.random.default_rng(0).uniform(2, 13, (100, 2))
    assert sample(grid**2, points, cubic=True) == pytest.approx(points**2, abs=1e-3)


def test_displacements_and_tracks_do_not_drift_on_either_side_of_the_reference(biased, monkeypatch):
    monkeypatch.setattr("tacitflow.inference.motion.following.BLOCK_BYTES", 4 * 48 * 64 * 12)
    frames = panning(14, step=STEP)
    found = np.stack(list(biased.sequence(frames, reference=7)))
    errors = np.linalg.norm(found - (np.arange(14) - 7)[:, None, None, None] * STEP, axis=-1, keepdims=True)
    assert errors[INNER].mean(axis=(1, 2, 3)).max() < 0.15  # OpenCV made the frames to 0.1 px; a sum is off by 0.56
    assert not found[7].any()
    *_, last = biased.track(frames, [[20, 20], [40, 30]], starts=[0, 3])
    assert last.points == pytest.approx(
        np.outer([13, 10], STEP) + np.array([[20, 20], [40, 30]]), abs=0.25
    )  # and by 1 px


def test_a_reference_that_no_longer_matches_is_told(command, tmp_path):
    frames = np.concatenate([panning(2), panning(1, seed=5)])
    result = command("predict", write_frames(tmp_path / "clip", frames), "--reference", 0, "-o", "out.nc")
    assert "f2.png does not match the reference" in result.err


@pytest.mark.parametrize("dtype", [np.uint16, np.int32])
def test_an_aligned_stack_keeps_its_channels_slices_depth_and_calibration(command, tmp_path, dtype):
    scene = panning(3).astype(dtype) * 100
    stack = np.stack([np.moveaxis(scene, -1, 1), np.moveaxis(scene // 2, -1, 1)], axis=1)
    if dtype == np.uint16:
        scales = {"axes": "TZCYX", "unit": "um", "finterval": 30, "spacing": 2}
        tifffile.imwrite(tmp_path / "cells.tif", stack, imagej=True, resolution=(2, 2), metadata=scales)
    else:
        scales = {"axes": "TZCYX", "TimeIncrement": 30, "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2}
        tifffile.imwrite(tmp_path / "cells.tif", stack, ome=True, photometric="minisblack", metadata=scales)
    flags = ("--channel", 1, "--z", 0, "--reference", 1)
    out = command("predict", "cells.tif", *flags, "-f", "aligned", "-o", "out/").folder / "aligned.tif"
    aligned = tifffile.imread(out)
    assert (aligned.shape, aligned.dtype) == (stack.shape, dtype)
    assert np.array_equal(aligned[1], stack[1])
    before, after = (np.abs(each - stack[1].astype(float))[..., 4:-4, 4:-4].mean() for each in (stack, aligned))
    assert after < 0.05 * before
    assert not aligned[2, ..., -1].any()  # out of view
    assert clips_of(out, channel=0, z=0)[0].calibration == ((0.5, 0.5), "um", 30, 2)


@pytest.mark.parametrize("kind", ["colour images", "interleaved", "no data"])
def test_other_footage_is_aligned_with_all_its_channels(command, tmp_path, kind):
    frames, name, flags = panning(2), "stack.tif", ["--channel", 0]
    if kind == "colour images":
        name, wanted = write_frames(tmp_path / "clip", frames), frames[0]
    elif kind == "interleaved":
        planes = np.moveaxis(frames, -1, 1)
        tifffile.imwrite(tmp_path / name, planes.reshape(6, 48, 64), photometric="minisblack")
        wanted, flags = planes[0], [*flags, "--interleaved", 3]
    else:
        grey = frames[..., 0].astype(np.float32)
        grey[:, :, :3] = -9999
        tifffile.imwrite(tmp_path / name, grey, photometric="minisblack")
        wanted, flags = grey[0], ["--nodata", -9999]
    aligned = tifffile.imread(command("predict", name, *flags, "-f", "aligned", "-o", "aligned.tif").folder)
    assert (aligned.shape, aligned.dtype) == ((2, *wanted.shape), wanted.dtype)
    assert np.array_equal(aligned[0], wanted)
    assert np.median(np.abs(aligned[1] - wanted.astype(float))) <= 1
    assert set(np.unique(aligned[aligned < -50])) <= {-9999}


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
