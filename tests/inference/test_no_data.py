import cv2
import numpy as np
import pytest

import tacitflow
from tacitflow.footage.dis import dis_flow
from tacitflow.inference.estimator import both_ways, one_way
from tacitflow.inference.metrics import misfit_tally, total, warp_tally
from tacitflow.inference.motion.pairs import visibility
from tests.clips import panning
from tests.lab_scenes import particles, smooth_noise

Y, X = np.indices((96, 96))
DEPTH = 40 - np.hypot(Y - 48, X - 48)  # px from the edge of a disc
NOISE = cv2.GaussianBlur(np.random.default_rng(0).random((96, 100), np.float32), (0, 0), 6)
SCENES = {
    "leaves": panning(2, (96, 96), (4, 0)) / np.float32(255),
    "smooth": np.stack([NOISE[:, 4:], NOISE[:, :-4]])[..., None].repeat(3, axis=-1),
}


def disc_of(frames):
    return np.where(DEPTH[..., None] > 0, frames, np.nan)


@pytest.mark.parametrize("scene", SCENES)
def test_a_still_edge_does_not_drag_the_flow(scene):
    flow = tacitflow.load()(*disc_of(SCENES[scene]))
    np.testing.assert_array_equal(np.isfinite(flow).all(axis=-1), DEPTH > 0)
    assert np.linalg.norm(flow - (4, 0), axis=-1)[DEPTH >= 8].max() < 0.2


@pytest.mark.parametrize("scene", ["smooth", "particles"])
def test_large_frames_take_one_pass_at_their_own_size(scene):
    light = 0.5 + 0.15 * smooth_noise(292, 6) if scene == "smooth" else particles([0], 292)[0]
    frames = np.stack([light[:288, 4:], light[:288, :-4]])[..., None].repeat(3, axis=-1).astype(np.float32)
    depth, estimator, sizes = 140 - np.hypot(*(np.indices((288, 288)) - 144)), tacitflow.load(), []

    def estimate(first, second):
        sizes.append(first.size)
        return one_way(estimator, first, second)

    flow = one_way(estimate, *np.where(depth[..., None] > 0, frames, np.nan))
    assert sum(sizes) < 1.25 * frames[0].size
    assert np.linalg.norm(flow - (4, 0), axis=-1)[depth >= 8].max() < 0.2


def test_each_flow_is_unknown_where_its_own_frame_has_no_data():
    first, second = SCENES["leaves"].copy()
    first[:, :20], second[:, 70:] = np.nan, np.nan
    forward, backward = both_ways(dis_flow, first, second)
    np.testing.assert_array_equal(np.isnan([forward, backward]), np.isnan([first, second])[..., :2])
    assert np.nanmedian(backward[..., 0]) == pytest.approx(-4, abs=0.1)
    visible = visibility(forward, backward)[..., 0]
    assert np.isnan(visible[:, :20]).all()
    assert (visible[:, 20:64].mean(), visible[:, 67:].mean()) == pytest.approx((1, 0), abs=0.02)


def test_a_frame_with_no_data_at_all_has_no_flow_and_no_figures():
    first, second = SCENES["leaves"][0], np.full((96, 96, 3), np.nan, np.float32)
    flow = one_way(dis_flow, first, second)
    assert np.isnan(flow).all()
    assert total([misfit_tally(flow, flow, first, second), warp_tally(flow, first, second)]) == {}


def test_label_free_figures_do_not_depend_on_how_much_has_no_data():
    def figures(margin):
        first, second, flow = (
            np.pad(each, ((0, margin), (0, margin), (0, 0)), constant_values=np.nan)
            for each in [*disc_of(SCENES["leaves"]), disc_of(np.float32([4, 0]))]
        )
        return total([misfit_tally(flow, -flow, first, second), warp_tally(flow, first, second)])

    small = figures(0)
    assert figures(100) == pytest.approx(small, abs=1e-4)
    assert small["misfit"] < 0.2 * small["misfit_zero"]
