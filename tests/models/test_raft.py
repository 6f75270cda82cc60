from types import SimpleNamespace

import pytest
import torch

from tacitflow.models.network import get_model
from tacitflow.models.raft import RaftConfig
from tacitflow.models.weights import Weights
from tacitflow.ops.matching.cost_pyramid import chunk_size
from tacitflow.ops.reference import reference_ops
from tacitflow.utils.errors import InputError


def raft(**keys):
    torch.manual_seed(0)
    return get_model(RaftConfig(type="raft", **keys))


@pytest.mark.parametrize(("size", "millions"), [("full", 5.26), ("small", 0.99)])
def test_parameter_counts_are_the_papers(size, millions):
    assert round(sum(each.numel() for each in raft(size=size).parameters()) / 1e6, 2) == millions


@pytest.mark.parametrize("size", ["full", "small"])
@pytest.mark.parametrize("shape", [(17, 33), (1, 1), (40, 64)])
def test_any_frame_size_gives_every_iteration_in_training_and_the_last_outside(size, shape):
    model, (first, second) = raft(size=size, iterations=3, uncertainty=True), torch.rand(2, 1, 3, *shape)
    with torch.no_grad(), torch.device("meta"):
        flows, (answer,) = model(first, second, both_ways=True), model.eval()(first, second).forward
        swapped = model(second, first).forward[0]
    assert [each.shape for each in (*flows.forward, *flows.backward)] == [(1, 2, *shape)] * 6
    assert flows.uncertainty[0].shape == (1, 1, *shape)
    torch.testing.assert_close((answer, swapped), (flows.forward[0], flows.backward[0]), atol=1e-2, rtol=1e-2)


def test_the_low_memory_and_the_plain_path_agree_with_the_usual_one():
    first, second = torch.rand(2, 1, 3, 40, 56).double()

    def flow_and_gradients(plain=False, **keys):
        model = raft(size="small", iterations=2, **keys).double()
        with reference_ops(plain):
            flow = model(first, second).forward[0]
            return flow, torch.autograd.grad(flow.square().mean(), list(model.parameters()))

    usual = flow_and_gradients()
    torch.testing.assert_close(flow_and_gradients(correlation="low_memory"), usual)
    torch.testing.assert_close(flow_and_gradients(plain=True), usual)


def test_weights_fit_any_count_of_iterations_but_no_other_size():
    model = raft(size="small")
    weights, longer, full = Weights(model.config, model.state_dict()), raft(size="small", iterations=24), raft()
    weights.load_into(longer, longer.config)
    with pytest.raises(InputError, match=r"model\.size is small"):
        weights.load_into(full, full.config)


def test_the_low_memory_correlation_gathers_more_at_a_time_on_a_larger_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda gpu: SimpleNamespace(total_memory=gpu.index << 30))
    chunks = [chunk_size(torch.device("cuda", gibibytes)) for gibibytes in (8, 80)]
    assert [4 * chunk >> 20 for chunk in chunks] == [128, 1280]  # MiB
