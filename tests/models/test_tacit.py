"""The network of the fourth built-in model is a plain function of two frames."""

import pytest
import torch

from tacitflow.losses.known_motion import choices_term, estimates_term, matches_term
from tacitflow.models.tacit import network as tacit
from tacitflow.models.weights import read_weights
from tacitflow.ops.image import strips
from tacitflow.ops.reference import reference_ops
from tests.clips import panning
from tests.support import scene_tensors


@pytest.fixture
def network():
    return read_weights("builtin").build().eval()


@pytest.mark.parametrize("size", [(17, 33), (101, 131)])
@torch.no_grad()
def test_any_size_gives_flow_of_that_size_and_each_way_is_as_it_is_alone(network, size):
    first, second = scene_tensors(size=size, max_shift=3)[:2]
    flows = network(first, second, both_ways=True)
    assert flows.forward[0].shape[2:] == flows.uncertainty[0].shape[2:] == size
    torch.testing.assert_close(flows.forward[0], network(first, second).forward[0], atol=1e-3, rtol=0)
    torch.testing.assert_close(flows.backward[0], network(second, first).forward[0], atol=1e-3, rtol=0)


def test_the_kernels_agree_with_the_reference_and_every_weight_learns(network):
    first, second, truth, visible = scene_tensors(size=(80, 96), max_shift=10)
    results = []
    for plain in (False, True):
        with reference_ops(plain):
            flows = network.train()(first, second)
            loss = estimates_term(flows.forward, truth, torch.ones_like(visible)) + flows.uncertainty[0].mean()
            loss = loss + matches_term(flows.matches[0], truth, visible) + choices_term(flows.choices, truth, visible)
            results.append([flows.forward[0], *torch.autograd.grad(loss, [*network.parameters()])])
    for fast, plain in zip(*results, strict=True):
        assert 0 < plain.norm() > 50 * (fast - plain).norm()


@torch.no_grad()
def test_a_large_frame_has_a_bounded_grid_and_strips_give_the_flow_of_the_whole(network, monkeypatch):
    first, second, truth, _ = scene_tensors(size=(301, 133), max_shift=20, max_objects=0)
    monkeypatch.setattr(tacit, "MOST_CELLS", 14)
    whole = network(first, second)
    assert whole.matches[0].shape[1:3] == (10, 5)
    assert (whole.forward[0] - truth).norm(dim=1).median() < 0.1
    for name, value in {"LARGE": 0, "STRIP": 0, "FEWEST_MARGINS": 1}.items():
        monkeypatch.setattr(strips, name, value)
    torch.testing.assert_close(network(first, second), whole, rtol=0, atol=1e-3)


@torch.no_grad()
def test_the_coarse_stage_leaves_a_wrong_start_for_the_flow_that_fits_the_frames(network):
    first, second = torch.tensor(panning(2, (160, 224), (12, 0))).permute(0, 3, 1, 2)[:, None] / 255

    def misled(_, given):
        hook.remove()
        return given[0], given[1] + torch.tensor([0, 4.0]).view(1, 2, 1, 1), given[2]

    hook = network.coarse.update.register_forward_pre_hook(misled)
    assert (network(first, second).forward[0] - torch.tensor([12, 0]).view(1, 2, 1, 1)).norm(dim=1).median() < 1
