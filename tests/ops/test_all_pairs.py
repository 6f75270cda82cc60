"""The operations that let a network see a whole frame, and do without a backward pass over it."""

import pytest
import torch
import torch.nn.functional as F

from tacitflow.ops.image.filters import shrink_to
from tacitflow.ops.image.warp import reversed_flow
from tacitflow.ops.matching.all_pairs import best_matches, mutual_matches
from tacitflow.ops.reference import reference_ops


def test_a_cell_finds_its_match_anywhere_and_one_without_a_match_has_a_low_chance():
    torch.manual_seed(0)
    world = F.normalize(torch.randn(1, 64, 12, 20), dim=1)
    matches = mutual_matches(30 * world[..., 2:, :12], world[..., :10, 7:19], torch.tensor(0.3))
    ((flow, chance),) = best_matches(matches, 1)
    torch.testing.assert_close(flow[0, :, :8, 7:], torch.tensor([-7.0, 2]).view(2, 1, 1).expand(2, 8, 5))
    assert chance[..., :8, 7:].min() > -0.01
    assert chance[..., :7].median() < -1


def test_of_equal_matches_the_nearest_comes_first():
    stripes = torch.eye(5).repeat(1, 5)[None, :, None]
    peaks = best_matches(mutual_matches(30 * stripes, stripes.roll(1, 3), torch.tensor(1.0)), 2)
    assert [peak.flow[0, 0, 0, 12].item() for peak in peaks] == pytest.approx([1, -4])


def test_the_reversed_flow_is_that_of_the_heaviest_pixel_that_lands():
    flow, weights = torch.zeros(1, 2, 3, 8), torch.ones(1, 1, 3, 8)
    flow[0, 0, 1, 2], weights[0, 0, 1, 2] = 3, 999
    assert reversed_flow(flow, weights)[0, 0, 1].tolist() == pytest.approx([0, 0, 0, 0, 0, -2.997, 0, 0], abs=1e-4)


@pytest.mark.parametrize(("size", "shrunk"), [((20, 30), (20, 30)), ((77, 131), (23, 38)), ((3, 400), (1, 60))])
def test_shrinking_agrees_with_its_reference(size, shrunk):
    image, results = torch.rand(2, 3, *size, requires_grad=True), []
    for plain in (False, True):
        with reference_ops(plain):
            small = shrink_to(image, 60)
        results.append([small, *torch.autograd.grad(small.square().sum(), image)])
    assert small.shape[2:] == shrunk
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
