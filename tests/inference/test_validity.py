"""Which vectors are valid, and the figures that rest on them."""

import cv2
import numpy as np
import pytest
import tifffile
import torch
import xarray as xr
from scoring import piv_pairs, real_pairs
from validity import recall_and_errors

import tacitflow
from tacitflow.formats.frames import as_frames
from tacitflow.inference.motion.validity import valid_pixels, what_lacks
from tests.clips import panning, write_frames, write_mp4
from tests.lab_scenes import cell, particles, rain, recorded, smooth_noise
from tests.results import rows_of
from tests.support import shared_folder

Y, X = np.indices((96, 96))


def judged(frames, flow):
    """A flow that is given, so that no network's ways decide the test."""
    pair = as_frames(*frames)
    return valid_pixels(*pair, np.broadcast_to(np.float32(flow), (*pair[0].shape[:2], 2))), pair


def saved(folder, frames):
    tifffile.imwrite(folder / "clip.tif", frames, imagej=True, metadata={"axes": "TYX"})
    return "clip.tif"


def speeds(result, name="mean_u"):
    return [float(row[f"{name}_px_per_frame"] or "nan") for row in rows_of(result.folder / "speed.csv")]


@pytest.mark.parametrize("scene", ["particles", "smooth", "pixels", "dim and stretched"])
def test_the_true_flow_is_valid_where_it_stays_in_view_and_one_that_is_off_is_not(scene):
    light = 0.5 + 0.1 * smooth_noise(99, {"pixels": 0.1, "smooth": 4}.get(scene, 1.5))
    frames = recorded(particles([0, 3]) if scene == "particles" else [light[:96, 3:], light[:96, :-3]])
    frames = frames / 255 * [[[1e-3]], [[2e-3]]] if scene == "dim and stretched" else frames
    valid, _ = judged(frames, (3, 0))
    assert valid[:, :-3].mean() > 0.93
    assert not valid[:, -3:].any()
    assert judged(frames, (0, 0))[0].mean() < 0.02


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("angle", [0, 0.5])
def test_stripes_are_not_valid(angle, noise):
    phases = [((X - 2 * time) * np.cos(angle) + (Y - 5 * time) * np.sin(angle)) / 2.5 for time in (0, 1)]
    valid, pair = judged(recorded(0.5 + 0.3 * np.tanh(2 * np.sin(phases)), noise), (2, 5))
    assert (valid.any(), what_lacks(*pair)) == (False, "no texture")


def test_a_window_that_agrees_with_the_wrong_one_is_an_outlier():
    frame = recorded(np.tile(0.5 + 0.1 * smooth_noise(32, 1.5), (3, 3)), noise=0)
    island = (abs(X - 40) < 10) & (abs(Y - 40) < 10)
    valid, _ = judged([frame, frame], island[..., None] * (32, 0))
    assert not valid[island].any()
    assert valid[~island].mean() > 0.95


@pytest.mark.parametrize("size", [(1, 1), (2, 7), (17, 33)])
def test_frames_of_any_size_are_judged(size):
    valid, pair = judged(np.random.default_rng(0).random((2, *size)), (0, 0))
    assert (valid.shape, valid.dtype, valid.any()) == (size, bool, False)
    assert what_lacks(*pair) in ("cut", "no texture")


def test_a_patch_of_unrelated_particles_is_not_valid_through_any_interface(command, tmp_path):
    frames, estimator = recorded(particles([0, 3])), tacitflow.load(device="cpu")
    frames[1, 24:72, 24:72] = recorded(particles([0], seed=1))[0, 24:72, 24:72]
    valid = estimator(*frames, valid=True).valid
    assert valid[28:68, 25:65].mean() < 0.05
    assert valid[:16, :-3].mean() > 0.95
    assert torch.equal(estimator(*torch.from_numpy(frames), valid=True).valid, torch.from_numpy(valid))
    assert np.array_equal(next(estimator.sequence(frames, valid=True)).valid, valid)

    out = command("predict", saved(tmp_path, frames), "-o", "out", "-f", "npy,nc,tiff,csv,arrows", "--valid").folder
    assert np.isfinite(np.load(out / "000000.npy")).all()
    assert np.array_equal(cv2.imread(str(out / "000000_valid.png"), 0), 255 * valid)
    assert np.array_equal(xr.load_dataset(out / "flow.nc").valid[0], valid)
    assert np.array_equal(tifffile.imread(out / "flow.tif")[2], valid)
    assert float(rows_of(out / "speed.csv")[0]["valid_share"]) == pytest.approx(valid.mean())
    drawn = np.ptp(cv2.imread(str(out / "000000_arrows.png"))[:96], axis=-1) > 100
    assert (drawn[:20].any(), drawn[30:66, 38:66].any()) == (True, False)
    vectors = np.loadtxt(command("predict", "clip.tif", "-o", "v.txt", "--grid", 32).folder)
    assert vectors[:, 4].tolist() == np.isnan(vectors[:, 2]).tolist() == [0, 0, 0, 0, 1, 0, 0, 0, 0]
    assert np.delete(vectors[:, 2], 4) == pytest.approx(3, abs=0.1)


def test_plain_flow_is_not_judged(command, tmp_path, monkeypatch):
    monkeypatch.delattr("tacitflow.inference.motion.validity.grey")
    assert command("predict", write_frames(tmp_path / "clip", panning(3)), "-o", "out", "-f", "flo,colour").code == 0


def test_rain_on_an_empty_map_has_its_own_speed_and_no_strain(command, tmp_path):
    frames = np.concatenate([np.zeros((3, 160, 160), np.uint8), rain([0, 3, 6])])
    result = command("predict", saved(tmp_path, frames), "-o", "out", "-f", "nc,csv", "--mean", "--derive", "strain")
    for name in ("mean_speed", "median_speed"):
        assert speeds(result, name) == pytest.approx([np.nan] * 3 + [3, 3], rel=0.03, nan_ok=True)
    data = xr.load_dataset(result.folder / "flow.nc")
    assert data.u_mean.mean() == pytest.approx(3, rel=0.03)
    assert np.isnan(data.u_mean[-1, -1])
    assert abs(data.strain_xx).quantile(0.95) < 0.02


def test_a_dark_exposure_stays_out_of_the_mean_and_its_row_says_why(command, tmp_path):
    light = np.concatenate([particles([0, 3], 64, seed) for seed in range(4)])
    light[3] = 0.02
    result = command(
        "predict", saved(tmp_path, recorded(light)), "--double-frame", "-o", "out", "-f", "nc,csv", "--mean"
    )
    assert [row["note"] for row in rows_of(result.folder / "speed.csv")] == ["", "no texture", "", ""]
    data = xr.load_dataset(result.folder / "flow.nc")
    assert (data.u_mean.mean(), data.u_rms.mean()) == pytest.approx((3, 0), abs=0.06)


def test_a_sudden_jump_is_no_cut(command, tmp_path):
    frames = recorded(particles(np.cumsum([0, 1, 1, 12, 1, 1])))
    result = command("predict", saved(tmp_path, frames), "-o", "out", "-f", "nc,csv", "--mean")
    assert "warning" not in result.err
    assert xr.load_dataset(result.folder / "flow.nc").u_mean.median() == pytest.approx(3.2, abs=0.05)


def test_held_pictures_are_named_with_the_stride_that_removes_them(command, tmp_path):
    write_mp4(tmp_path / "held.mp4", panning(3, step=(4, 0)).repeat(4, axis=0))
    assert "which --stride 4 avoids" in command("predict", "held.mp4", "-o", "held.nc", "--mean").err
    result = command("predict", "held.mp4", "-o", "steady.nc", "--mean", "--stride", 4)
    assert "warning" not in result.err
    assert xr.load_dataset(result.folder).u_rms.mean() < 0.05


@pytest.mark.parametrize("kind", ["median", "min"])
def test_tracers_over_a_bed_move_once_the_background_is_taken_off(command, tmp_path, kind):
    frames = recorded(0.3 + 0.04 * smooth_noise(96, 1) + particles(range(0, 28, 4), density=0.003, sigma=1.3), 0.008)
    result = command("predict", saved(tmp_path, frames), "-o", "out", "-f", "csv", "--background", kind)
    assert np.mean(speeds(result)) == pytest.approx(4, rel=0.05)


@pytest.mark.parametrize("side", [96, 272])
def test_a_mask_for_each_frame_does_not_cost_a_small_cell_its_motion(command, tmp_path, side):
    frames, masks = cell([0, 9, 18], side)
    write_frames(tmp_path / "masks", masks.astype(np.uint8))
    result = command("predict", saved(tmp_path, frames), "--mask", "masks", "-o", "out", "-f", "csv")
    assert speeds(result) == pytest.approx([9, 9], abs=0.1)


@pytest.mark.parametrize("mask", [np.ones((96, 96)), np.hypot(X - 48, Y - 48) < 44], ids=["border", "mask"])
def test_a_rigid_shift_has_no_more_strain_at_an_edge_than_noise_gives(command, tmp_path, mask):
    cv2.imwrite(str(tmp_path / "mask.png"), mask.astype(np.uint8))
    frames = recorded(particles([0, 1], density=0.08), 0.004)
    out = command("predict", saved(tmp_path, frames), "--mask", "mask.png", "-o", "out.nc", "--derive", "strain").folder
    strain = abs(xr.load_dataset(out)[["strain_xx", "strain_yy", "strain_xy"]].to_array()).max(["variable", "time"])
    assert np.isfinite(strain[28:68, 28:68]).all()
    assert strain.max() < 2 * strain[28:68, 28:68].max() < 0.01


@pytest.mark.slow
def test_the_test_keeps_good_vectors_and_few_wrong_ones(real_data):
    estimator, real = tacitflow.load(device="cpu"), real_pairs(str(real_data))
    for pairs in (piv_pairs(shared_folder("samples/piv")), real["middlebury"]):
        assert recall_and_errors(estimator, pairs).kept > 0.9
    assert recall_and_errors(estimator, real["kitti"][::3] + real["sintel"][::3]).wrong < 0.02
