"""The frozen networks, on the paths that the files in tests/released do not reach."""

import numpy as np
import pytest
import torch
from hard_cases import fast_object, moved_frame, on_backdrop

import tacitflow
from tacitflow.formats.frames import to_array, to_tensor
from tacitflow.inference.estimator import both_ways
from tacitflow.models.earlier.network import EarlierConfig
from tacitflow.models.network import get_model
from tacitflow.ops.reference import batched_on_cpu, reference_ops
from tacitflow.utils.errors import InputError
from tests.clips import panning
from tests.released.test_formats import TACIT
from tests.support import config_of, scene_tensors


@pytest.fixture
def early_restart(monkeypatch):
    """So that small frames reach the fusion."""
    monkeypatch.setattr("tacitflow.models.earlier.network.RESTART_GRID", 2)


@pytest.mark.usefixtures("early_restart")
@pytest.mark.parametrize("weights", ["builtin-3", TACIT])
def test_the_fast_path_agrees_with_the_plain_one(weights):
    model = tacitflow.load(weights, device="cpu").module.network.double()
    first, second = (frame.double() for frame in scene_tensors(size=(48, 64))[:2])

    def flows_and_gradients(plain):
        with reference_ops(plain):
            flows = model(first, second, both_ways=True)
            total = sum(flow.square().mean() for flow in (*flows.forward, *flows.backward, *flows.uncertainty))
            return flows.forward[0], torch.autograd.grad(total, list(model.parameters()))

    torch.testing.assert_close(flows_and_gradients(False), flows_and_gradients(True), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("size", [(17, 33), (101, 131)])
def test_backward_flow_is_the_flow_of_the_swapped_pair(size):
    estimate, (first, second) = tacitflow.load("builtin-3", preset="fast"), panning(2, size) / np.float32(255)
    np.testing.assert_allclose(
        both_ways(estimate, first, second), [estimate(first, second), estimate(second, first)], atol=1e-3
    )


def test_each_pair_of_a_batch_is_searched_as_it_is_alone():
    estimate, shape = tacitflow.load("builtin-3", device="cpu"), (160, 160)
    pairs = [moved_frame(1, degrees=60, side=160), fast_object(0, 16, shape), on_backdrop(0, shape=shape)]
    with batched_on_cpu(), torch.no_grad():
        flows = estimate.module(*(torch.stack([to_tensor(pair[n]) for pair in pairs]) for n in (0, 1)))
    for flow, (first, second, _) in zip(flows, pairs, strict=True):
        assert np.linalg.norm(to_array(flow) - estimate(first, second), axis=-1).mean() < 0.01


@pytest.mark.parametrize("all_sweeps", [False, True])
def test_with_all_sweeps_training_refines_as_the_default_preset_does(all_sweeps):
    model = get_model(EarlierConfig(type="earlier_tacit", generation=2, all_sweeps=all_sweeps, test_passes=2))
    model.preset = model.preset._replace(passes=(1,), last=1)
    pair = scene_tensors(size=(48, 64))[:2]
    trained, used = (model.train(mode)(*pair).forward[0] for mode in (True, False))
    assert torch.allclose(trained, used, atol=1e-4) == all_sweeps


@pytest.mark.usefixtures("early_restart")
@pytest.mark.parametrize("generation", [1, 2])
@pytest.mark.parametrize("size", ["small", "medium", "large"])
def test_no_tensor_is_made_on_a_default_device(size, generation):
    model = get_model(EarlierConfig(type="earlier_tacit", size=size, generation=generation, second_hypothesis=True))
    first, second = scene_tensors(size=(32, 48))[:2]
    with torch.device("meta"):
        assert model(first, second, both_ways=True).backward[0].isfinite().all()


def test_generation_1_refuses_an_uncertainty():
    with pytest.raises(InputError, match="generation 1 gives no uncertainty"):
        config_of("tacit", 'model={"type": "earlier_tacit", "generation": 1, "uncertainty": true}')
