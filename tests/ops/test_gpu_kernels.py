"""The Triton kernels, on a GPU or, without one, in Triton's interpreter."""

import os
import subprocess
import sys
from functools import partial

import pytest
import torch

from tacitflow.ops import cpu, gpu
from tacitflow.ops.distances.census import census_distance, plain_census
from tacitflow.ops.kernels import prepare_kernels
from tacitflow.ops.matching.candidates import Candidate, along_axes, carried_on, match_along
from tacitflow.ops.matching.correlation import correlation
from tacitflow.ops.reference import reference_ops
from tacitflow.ops.variational.relax import chebyshev, variational_step

pytest.importorskip("triton", reason="needs Triton, which exists only for Linux")
pytestmark = [pytest.mark.gpu, pytest.mark.slow]

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
BUILD = """
import triton
from triton.backends.compiler import GPUTarget
from tacitflow.ops.gpu import census, correlation, probe, sweeps
tile = {"RADIUS": 4, "PIXELS": 64, "CHANNELS": 32}
jobs = [(kernel, tile, "*bf16") for kernel in (correlation.forward_kernel, correlation.backward_kernel)]
jobs += [(census.kernel, {"RADIUS": 3, "BACKWARD": way, "PIXELS": 256}, "*fp32") for way in (False, True)]
probed = {"POINTS": 26, "PIXELS": 64, "CHANNELS": 16}
jobs += [(probe.kernel, probed | {"BACKWARD": way}, "*fp32") for way in (False, True)]
jobs += [(sweeps.sweep_kernel, {"PIXELS": 256}, "*fp32")]
jobs += [(sweeps.gradient_kernel, {"SWEEPS": 20, "PIXELS": 256}, "*fp32")]
for kernel, constants, pointer in jobs:
    sizes = dict.fromkeys(("pixels", "channels", "height", "width", "area", "stride"), "i32")
    sizes |= dict.fromkeys(("of_force", "of_pull", "of_before"), "fp32") | dict.fromkeys(constants, "constexpr")
    source = triton.compiler.ASTSource(kernel, {name: sizes.get(name, pointer) for name in kernel.arg_names}, constants)
    print(len(triton.compile(source, GPUTarget("cuda", 90, 32)).asm["cubin"]))
"""


@pytest.fixture(scope="module")
def verdicts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gpu, "DEVICES", {DEVICE.type})
        patch.setattr(gpu, "passed", {})
        assert prepare_kernels(DEVICE) == "Triton kernels for correlation, census, probe, sweeps"
        return gpu.passed


@pytest.fixture(autouse=True)
def in_use(verdicts, monkeypatch):
    monkeypatch.setattr(gpu, "DEVICES", {DEVICE.type})
    monkeypatch.setattr(gpu, "passed", dict(verdicts))


def pair(*shape, dtype=torch.float32):
    images = 0.02 * torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    return [image.to(DEVICE, dtype).requires_grad_() for image in images]


def answers(operation, images):
    output = operation(*images)
    return [each.float() for each in (output, *torch.autograd.grad(output.float().cumsum(3).sin().sum(), images))]


@pytest.mark.parametrize(
    ("name", "operation", "images", "tolerance"),
    [
        ("correlation", partial(correlation, radius=3), partial(pair, 2, 16, 3, 10), 1e-4),
        ("correlation", partial(correlation, radius=1), partial(pair, 1, 96, 5, 7), 1e-4),
        ("correlation", partial(correlation, radius=1), partial(pair, 2, 5, 1, 1), 1e-4),
        ("correlation", partial(correlation, radius=1), partial(pair, 1, 32, 4, 6, dtype=torch.bfloat16), 2e-2),
        ("census", census_distance, partial(pair, 2, 3, 9, 17), 1e-4),
    ],
)
def test_values_and_gradients_agree(name, operation, images, tolerance):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True) as profile:
        found = answers(operation, images())
    assert {f"tacitflow::{name}", f"tacitflow::{name}_backward"} <= {event.name for event in profile.events()}
    assert_as_the_reference(found, operation, images, tolerance)


def assert_as_the_reference(found, operation, images, tolerance):
    with reference_ops():
        for ours, theirs in zip(found, answers(operation, images()), strict=True):
            torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * theirs.abs().max().item())


def probed(own, other):
    flow = 4 * torch.randn(len(own), 2, *own.shape[2:], generator=torch.Generator().manual_seed(1))
    flow[0, :, 0, 0], flow[-1, 0, -1, -1] = 0, torch.inf
    return match_along(own, other, flow.to(DEVICE), (Candidate(), *along_axes(1)[:2], carried_on(1, 2)[2]))


def swept(one, two, sweeps):
    """Each pixel has two constraints."""
    x, y, t = (50 * each for each in one.chunk(3, dim=1))
    equations = torch.cat([each.sum(1, keepdim=True) for each in (x * x, y * y, x * y, x * t, y * t)], dim=1)
    return variational_step(equations, 20 * two[:, :3], 10 * two[:, 2:], chebyshev(sweeps, 0.996))


@pytest.mark.parametrize(
    ("name", "operation", "images"),
    [
        ("Probe", probed, partial(pair, 2, 16, 7, 11)),
        ("Probe", probed, partial(pair, 1, 5, 1, 3)),
        ("Sweeps", partial(swept, sweeps=6), partial(pair, 2, 6, 15, 19)),
        ("Sweeps", partial(swept, sweeps=3), partial(pair, 1, 6, 2, 1)),
    ],
)
def test_the_kernels_of_the_built_in_network_agree_with_and_without_gradients(name, operation, images, monkeypatch):
    monkeypatch.setattr(cpu, "takes", lambda *_: False)
    assert type(operation(*images()).grad_fn).__name__ == f"{name}Backward"
    found = answers(operation, images())
    assert_as_the_reference(found, operation, images, 1e-4)
    with torch.no_grad():
        torch.testing.assert_close(operation(*images()), found[0])


@pytest.mark.parametrize(("name", "channels"), [("correlation", 4), ("census", 1)])
def test_the_ops_are_registered_soundly(name, channels):
    results = torch.library.opcheck(getattr(torch.ops.tacitflow, name), (*pair(1, channels, 4, 5), 1))
    assert set(results.values()) == {"SUCCESS"}


def test_they_compile_as_one_graph_under_autocast():
    def both(first, second):
        with torch.autocast(DEVICE.type, torch.bfloat16):
            return correlation(first @ first.mT, second[..., :5], 1).float() + census_distance(first, second)[..., :5]

    compiled = torch.compile(both, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(answers(compiled, pair(1, 3, 5, 6)), answers(both, pair(1, 3, 5, 6)))


def test_a_kernel_that_disagrees_with_its_reference_is_not_used():
    del gpu.passed["census"]
    (image, _) = pair(1, 1, 4, 4)
    assert gpu.kernel("census", lambda *arguments: 1.01 * plain_census(*arguments), image) is None
    assert prepare_kernels(DEVICE) == "Triton kernels for correlation, probe, sweeps"


def test_they_build_for_a_real_gpu(tmp_path):
    environment = {**os.environ, "TESTS_HIDE_TRITON": "", "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", BUILD], env=environment, capture_output=True, text=True)
    assert [int(size) > 0 for size in done.stdout.split()] == [True] * 8, done.stderr
