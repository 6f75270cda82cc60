"""Displacement from a reference frame, and tracks, on footage whose motion is known."""

import numpy as np
import pytest
import tifffile

from tacitflow import load
from tacitflow.inference.motion.sampling import grid_of, sample
from tests.clips import clips_of, panning, write_frames
from tests.lab_scenes import dim_stack
from tests.support import shared_folder

STEP = np.array([0.7, -0.4])
INNER = np.s_[..., 12:-12, 12:-12, :]


@pytest.fixture
def biased(monkeypatch):
    """The real network, but a tenth short, so that a sum of its flows drifts."""
    from tacitflow.inference.estimator import FlowEstimator

    flows = FlowEstimator._flows
    monkeypatch.setattr(FlowEstimator, "_flows", lambda *given, **more: [0.9 * f for f in flows(*given, **more)])
    return load(device="cpu")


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


def test_a_black_frame_is_stepped_over():
    frames, estimator = panning(5, step=(3, 0)), load(device="cpu")
    without = list(estimator.sequence(frames[[0, 1, 3, 4]], reference=0))
    frames[2] = 0
    found = list(estimator.sequence(frames, reference=0, valid=True))
    assert not found.pop(2).valid.any()
    np.testing.assert_array_equal([motion.flow for motion in found], without)
    assert found[-1].flow[found[-1].valid].mean(axis=0) == pytest.approx((12, 0), abs=0.05)


def test_speckle_has_the_bias_of_a_direct_pair():
    reference, _, *moved = sorted(shared_folder("samples/speckle").iterdir())
    frames, estimator = (
        np.stack([tifffile.imread(path)[:160, :160] for path in (reference, *moved[:8])]),
        load(device="cpu"),
    )
    followed, direct = (
        np.stack(list(estimator.sequence(frames, reference=0))),
        np.stack([estimator(frames[0], each) for each in frames]),
    )
    biases = [np.abs(each[INNER].mean(axis=(1, 2)) - np.arange(9)[:, None] / 10).max() for each in (followed, direct)]
    assert biases[0] < biases[1] + 0.002


@pytest.mark.parametrize("photons", [0.3, 1])
def test_a_dim_stack_is_no_worse_than_one_correlation(photons):
    frames, shifts = dim_stack(5, photons)
    spectra = np.fft.rfft2(frames - frames.mean())
    peaks = np.fft.irfft2(spectra[0].conj() * spectra).reshape(5, -1).argmax(axis=1)
    rigid = (np.column_stack(np.unravel_index(peaks, (128, 128)))[:, ::-1] + 64) % 128 - 64
    found = np.stack(list(load(device="cpu").sequence(frames, reference=0)))
    error = np.linalg.norm(found - shifts[:, None, None], axis=-1)[1:].mean()
    assert error < min(np.linalg.norm(rigid - shifts, axis=-1)[1:].mean(), 0.53)
