from contextlib import nullcontext

import pytest
import torch

from tacitflow.ops.image.segments import adjacency, boundaries, ids_at, resize_ids, segment_max
from tacitflow.ops.image.warp import pixel_grid
from tacitflow.ops.matching import cost_pyramid
from tacitflow.ops.reference import batched_on_cpu, reference_ops


def with_gradients(operation, *inputs):
    inputs = [each.clone().requires_grad_() for each in inputs]
    output = operation(*inputs)
    weights = torch.rand(output.shape, generator=torch.Generator().manual_seed(1), dtype=output.dtype)
    return output, torch.autograd.grad((output * weights).sum(), inputs)


@pytest.mark.parametrize("count", [1, 2, 7, 300])
@pytest.mark.parametrize("path", [nullcontext, batched_on_cpu])
def test_pooling_by_scatter_agrees_with_one_hot_pooling(count, path):
    torch.manual_seed(count)
    features, ids = torch.randn(3, 5, 9, 11).double() - 1, torch.randint(count, (3, 1, 9, 11))
    features[1], ids[1] = -features[1].abs(), count - 1  # one segment alone, whose maximum is not floored
    with path():
        fast = with_gradients(lambda x: segment_max(x, ids), features)
    with reference_ops():
        torch.testing.assert_close(fast, with_gradients(lambda x: segment_max(x, ids), features))
    assert fast[0][1].max() < 0
    assert count == 1 or fast[0][0].min() >= 0


def test_what_pooling_keeps_for_the_backward_pass_hardly_grows_with_the_segments():
    def kept(count):
        sizes, ids = [], torch.arange(64 * 208).view(1, 1, 64, 208) % count
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            segment_max(torch.rand(1, 32, 64, 208, requires_grad=True), ids)
        return sum(sizes)

    assert kept(100) < 1.02 * kept(1)


def test_ids_are_picked_and_never_mixed():
    torch.manual_seed(0)
    ids = 1000 * torch.randint(5, (2, 1, 20, 30))
    for moved in (resize_ids(ids, (33, 17)), ids_at(ids, 40 * torch.rand(2, 2, 9, 9) - 5)):
        assert set(moved.unique().tolist()) == {0, 1000, 2000, 3000, 4000}
    assert torch.equal(ids_at(ids, pixel_grid(ids).expand(2, -1, -1, -1) + 0.4), ids)
    assert torch.equal(resize_ids(resize_ids(ids, (60, 90)), (20, 30)), ids)


def test_boundaries_and_the_same_segment_map():
    ids = torch.tensor([[[[1, 1, 2], [1, 3, 2]]]])
    assert boundaries(ids).int().tolist() == [[[[0, 1, 0], [1, 1, 0]], [[0, 1, 0], [0, 0, 0]]]]
    assert adjacency(ids, 1)[0, :, 0, 1].int().tolist() == [0, 0, 0, 1, 1, 0, 1, 0, 0]


@pytest.mark.parametrize("size", [(2, 2), (7, 10), (16, 9)])
def test_the_low_memory_correlation_agrees_with_all_pairs(size, monkeypatch):
    monkeypatch.setattr(cost_pyramid, "CHUNK", 5000)
    torch.manual_seed(0)
    features = torch.randn(2, 2, 6, *size).double()
    points = pixel_grid(features[0]) + 6 * torch.randn(2, 2, *size).double()
    held, on_demand = (
        with_gradients(lambda one, two, kind=kind: kind(one, two, 4, 3)(points), *features)
        for kind in (cost_pyramid.AllPairs, cost_pyramid.OnDemand)
    )
    torch.testing.assert_close(on_demand, held)


def test_the_best_cost_lies_at_the_true_offset():
    torch.manual_seed(0)
    first = torch.randn(1, 256, 12, 12)
    costs = cost_pyramid.AllPairs(first, first.roll((1, -2), (2, 3)), 1, 3)(pixel_grid(first))
    assert (costs.argmax(1)[0, 3:-3, 3:-3] == 7 * (3 + 1) + (3 - 2)).all()
