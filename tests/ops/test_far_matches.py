"""Proposals for small fast objects."""

import numpy as np
import pytest
import torch

from tacitflow.ops.image.filters import box_mean, halve
from tacitflow.ops.image.standardize import standardize
from tacitflow.ops.image.warp import lands_inside, warp
from tacitflow.ops.matching.far_matches import far_matches
from tests.clips import panning


def proposals(frames, present):
    """On cells of 4 px, for a present flow that is the same everywhere."""
    half = halve(standardize(*(torch.from_numpy(frames).permute(0, 3, 1, 2) / 255).chunk(2))[0])
    own, other = halve(half).chunk(2)
    flow = torch.zeros_like(own[:, :2]) + torch.tensor(present).view(1, 2, 1, 1) / 4
    misfit = box_mean((own - warp(other, flow)).norm(dim=1, keepdim=True), 3) * lands_inside(flow)
    return far_matches(*half.chunk(2), flow, misfit)


@pytest.mark.parametrize("seed", range(3))
def test_the_leap_leads_from_the_flow_of_the_background_to_that_of_a_small_object(seed):
    frames, (u, v) = np.stack(panning(2, (160, 200), (8, 4), seed=seed)), (90 - 55 * seed, 37)
    patch = panning(1, (16, 16), seed=9)[0] // np.array([1, 2, 4], np.uint8)
    frames[0, 60:76, 72:88] = frames[1, 60 + v : 76 + v, 72 + u : 88 + u] = patch
    found = proposals(frames, (8.0, 4.0))
    errors = (4 * found.leap[0, :, 16:18, 19:21] - torch.tensor([u - 8, v - 4]).view(2, 1, 1)).norm(dim=0)
    assert errors.max() < 3
    assert found.gain[0, 0, 16:18, 19:21].min() > 1
    assert not found.leap[..., 4:10, 4:12].any()


@pytest.mark.parametrize("size", [(4, 4), (40, 52), (160, 200)])
def test_a_flow_that_fits_gets_no_proposal_even_with_fewer_cells_than_places(size):
    found = proposals(np.stack([panning(1, (160, 200))[0][: size[0], : size[1]]] * 2), (0.0, 0.0))
    assert found.leap.shape[2:] == (size[0] // 4, size[1] // 4)
    assert not torch.cat(found, dim=1).any()


@pytest.mark.parametrize("seed", range(3))
def test_rounding_does_not_choose_among_the_places_of_a_blank_backdrop(seed):
    frames = np.full((2, 64, 96, 3), 100, np.float32)
    frames[1, 20:44, 20:44] = panning(1, (24, 24), seed=seed)[0]
    rounded = frames * np.random.default_rng(seed).normal(1, 1e-7, frames.shape).astype(np.float32)
    leaps = [proposals(each, (9.3, 4.4)).leap for each in (frames, rounded)]
    assert leaps[0].any()
    assert (leaps[0] - leaps[1]).any(dim=1).float().mean() < 0.05
