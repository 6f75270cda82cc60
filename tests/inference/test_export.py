"""Graphs of each kind of network. torch's exporter is slow, so each one makes as few passes as it can."""

import onnxruntime
import pytest
import torch
from torch import nn

import tacitflow
from tacitflow.inference.estimator import FlowModule
from tacitflow.inference.export import recording, to_onnx
from tacitflow.inference.export.checks import difference, generated_pairs
from tacitflow.models.earlier.presets import Preset
from tacitflow.models.network import Flows, get_model
from tacitflow.models.pwclite import PWCLiteConfig
from tacitflow.models.raft import RaftConfig
from tacitflow.ops.image.filters import double, halve
from tacitflow.ops.image.standardize import standardize
from tacitflow.ops.matching.candidates import Candidate, carried_on, match_along
from tacitflow.utils.errors import CommandError, InputError

pytestmark = pytest.mark.slow


class Formula(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.formula = formula

    def forward(self, first, second, both_ways=False):
        return Flows([self.formula((first - second)[:, :2])])


def module_of(formula):
    return FlowModule(Formula(formula), None).eval()


@pytest.mark.parametrize(
    "config",
    [RaftConfig(type="raft", size="small", variant="original", iterations=1), PWCLiteConfig(type="pwclite")],
    ids=["raft", "pwclite"],
)
def test_the_other_networks_take_any_size(config):
    module = FlowModule(get_model(config).eval(), None).eval()
    content, size, worst = to_onnx(module, {})
    assert size is None
    assert max(worst, difference(content, module, [generated_pairs((17, 33), 2)])) < 1e-3


def test_earlier_weights_get_a_graph_for_one_size(caplog):
    module = tacitflow.load("builtin-3", device="cpu", size=(48, 64)).module
    module.network.preset = Preset(passes=(1,), half_sweeps=3, full_sweeps=(3,))
    module.network.config = module.network.config.model_copy(update={"test_passes": 1})
    assert to_onnx(module, {}).size == (48, 64)
    assert "48 x 64 only" in caplog.text


def test_code_that_only_rounds_the_size_takes_any():
    def formula(flow):
        tests = match_along(flow, flow, 30 * flow, (Candidate(), *carried_on(1, 2)))  # some of them end outside
        return double(halve(flow), flow.shape[2:]).cumsum(2) / flow.shape[3] + tests[:, ::4]

    content, _, worst = to_onnx(module_of(formula), {})
    assert onnxruntime.InferenceSession(content).get_inputs()[0].shape == ["batch", 3, "height", "width"]
    assert worst < 1e-5


def test_weights_for_one_size_resize_frames_of_any_size():
    _, size, worst = to_onnx(FlowModule(Formula(halve), (40, 56)).eval(), {})
    assert size is None
    assert worst < 1e-4


def test_the_mean_of_a_large_frame_does_not_drift():
    module, first = module_of(lambda flow: standardize(flow, flow)[0][:1]), torch.full((1, 3, 1500, 2000), 0.7)
    first[..., ::2] = 0.8
    assert to_onnx(module, {}, (first, 0 * first)).difference < 1e-3


@pytest.mark.parametrize(
    "formula",
    [
        lambda flow: 2 * flow if flow.shape[2] == 720 else flow,
        lambda flow: 2 * flow if flow.shape[2] * flow.shape[3] > 10**6 else flow,
        lambda flow: flow / int(flow.shape[2]),
        lambda flow: flow.split(2000, dim=3)[0],
    ],
)
def test_code_that_branches_on_the_size_gets_no_graph_for_any_size(formula):
    assert recording.for_any_size(module_of(formula)) is None


def test_code_that_branches_on_the_frames_is_refused():
    with pytest.raises(InputError, match="cannot follow"):
        to_onnx(module_of(lambda flow: flow if flow.mean() > 0 else -flow), {})


def test_a_graph_that_is_wrong_at_one_size_is_not_given():
    with pytest.raises(CommandError, match="not written"):
        to_onnx(module_of(lambda flow: flow + (0 if torch.compiler.is_exporting() else flow.shape[2] % 2)), {})
