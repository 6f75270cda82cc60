"""The network of the fourth built-in model is a plain function of two frames."""

import numpy as np
import onnx
import pytest
import torch
from hard_cases import moved_frame
from scoring import errors

from tacitflow.inference.estimator import FlowEstimator
from tacitflow.inference.export import to_onnx
from tacitflow.losses.known_motion import choices_term, estimates_term, matches_term
from tacitflow.models.tacit import network as tacit
from tacitflow.models.weights import read_weights
from tacitflow.ops.image import strips
from tacitflow.ops.image.filters import halve
from tacitflow.ops.matching.global_search import find_alignment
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


@pytest.mark.slow
def test_torchs_exporter_writes_one_graph_for_any_size_without_branches(network):
    network.preset = tacit.Preset(1, (0, 1), 3, (3,))  # a pass takes long to trace, and further ones are the same
    content, size, difference = to_onnx(FlowEstimator(network, torch.device("cpu")).module, {})
    assert size is None
    assert difference < 1e-3
    assert not {node.op_type for node in onnx.load_from_string(content).graph.node} & {"If", "Loop"}


@pytest.mark.parametrize("motion", [{"shift": 235, "side": 320}, {"degrees": -130, "shift": 20, "side": 256}])
def test_frame_2_is_turned_back_by_the_estimator_and_not_by_the_module(network, motion):
    estimate, (first, second, truth) = FlowEstimator(network, torch.device("cpu")), moved_frame(3, **motion)
    assert errors(estimate, [(first, second, truth)]) < 0.2
    assert np.linalg.norm(estimate(second, first, backward=True).backward - truth, axis=-1).mean() < 0.5
    with torch.no_grad():
        flow = estimate.module(*(torch.from_numpy(each).permute(2, 0, 1)[None] for each in (first, second)))
    assert np.linalg.norm(flow[0].permute(1, 2, 0).numpy() - truth, axis=-1).mean() > 1


@pytest.mark.parametrize("most", [1, pytest.param(0.2, marks=pytest.mark.xfail(strict=True, reason="it is 0.31 px"))])
def test_where_the_network_finds_a_large_shift_itself_the_pixels_that_leave_still_follow_it(network, most):
    assert errors(FlowEstimator(network, torch.device("cpu")), [moved_frame(1, shift=300)]) < most


def test_a_large_fast_object_is_not_taken_for_the_whole_frame(network):
    frames = 96 + np.stack([panning(1, (192, 192), seed=1)[0] // 4] * 2)
    for frame, left in zip(frames, (4, 66), strict=True):
        frame[26:166, left : left + 110] = panning(1, (140, 110), seed=2)[0]
    assert find_alignment(halve(halve(torch.from_numpy(frames).permute(0, 3, 1, 2) / 255)), 4).used
    flow = FlowEstimator(network, torch.device("cpu"))(*frames)
    assert np.median(np.abs(flow[:16])) < 0.5
    np.testing.assert_allclose(flow[96, 60], (62, 0), atol=0.5)
