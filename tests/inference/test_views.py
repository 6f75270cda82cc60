"""Views of a pair, and the choice among their flows."""

import numpy as np
import pytest
import torch

from tacitflow import load
from tacitflow.formats.frames import to_tensor
from tacitflow.inference.extrapolation import extrapolated
from tacitflow.inference.views import (
    ACROSS,
    DOWN,
    aligned,
    choose_by_evidence,
    dominant_homography,
    enlarged,
    flipped,
    flow_over_views,
)
from tacitflow.ops.image.warp import pixel_grid
from tests.clips import panning
from tests.support import scene_tensors

SHIFT = torch.tensor([3.0, -2.0]).view(1, 2, 1, 1)
INNER = np.s_[..., 12:-12, 12:-12]
TURN = torch.tensor([[0.99, 0.03, 2.0], [-0.03, 1.01, -1.0], [1e-4, 0, 1]])
VIEWS = {
    "across": lambda run: flipped(run, ACROSS),
    "down": lambda run: flipped(run, DOWN),
    "enlarged": lambda run: enlarged(run, 1.4),
    "aligned": lambda run: aligned(run, TURN),
}


@pytest.fixture(scope="module")
def network():
    return load(device="cpu").module.requires_grad_(False)


@pytest.fixture(scope="module")
def pair():
    return [to_tensor(frame / np.float32(255))[None] for frame in panning(2, (64, 80), (3, -2))]


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_gives_flow_in_the_pairs_own_pixels(network, pair, view):
    assert (view(network)(*pair) - SHIFT)[INNER].norm(dim=1).mean() < 0.1


def test_each_region_takes_the_candidate_that_fits_it(pair):
    candidates = SHIFT.repeat(3, 1, 64, 80)
    candidates[0, ..., 40:] += 1.5
    candidates[1, ..., :40] -= 1.5
    candidates[2] = torch.nan
    errors = (choose_by_evidence(candidates, *pair) - SHIFT)[INNER].norm(dim=1)
    assert errors[..., :20].max() < 0.01
    assert errors[..., -20:].max() < 0.01


def test_the_dominant_homography_is_not_drawn_off_by_an_object():
    grid = pixel_grid(torch.zeros(1, 2, 96, 128))
    flow = aligned(lambda first, _: torch.zeros_like(first), TURN)(grid, grid)
    flow[..., 20:50, 30:70] = 25
    torch.testing.assert_close(dominant_homography(flow), TURN, rtol=0, atol=1e-3)
    assert dominant_homography(flow * torch.nan) is None


def test_pixels_that_leave_follow_the_plane_beside_them_and_nothing_else_changes():
    grid = np.indices((200, 300), np.float32)[::-1].transpose(1, 2, 0)
    truth = 0.2 * (grid - np.float32([150, 0]))
    leaves = ((grid + truth < 0) | (grid + truth > (299, 199))).any(axis=-1, keepdims=True)
    flow = np.where(leaves, 1.2 * truth, truth)
    assert np.abs(extrapolated(flow) - truth).max() < 0.01
    rough = flow + np.random.default_rng(0).normal(0, 3, flow.shape).astype(np.float32)
    assert np.array_equal(extrapolated(rough), rough)


def test_the_views_together_beat_one_pass(network):
    scenes = [scene_tensors(number, size=(96, 96), max_shift=6) for number in range(4)]
    plain, chosen = (
        np.mean([(run(first, second) - truth).norm(dim=1).mean() for first, second, truth, _ in scenes])
        for run in (network, lambda *pair: flow_over_views(network, *pair))
    )
    assert chosen < 0.95 * plain
