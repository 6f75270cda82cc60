"""The Triton kernels, on a GPU or, without one, in Triton's interpreter."""

import os
import subprocess
import sys
from functools import partial

import pytest
import torch

from tacitflow.ops import gpu
from tacitflow.ops.distances.census import census_distance, plain_census
from tacitflow.ops.kernels import prepare_kernels
from tacitflow.ops.matching.correlation import correlation
from tacitflow.ops.reference import reference_ops

pytest.importorskip("triton", reason="needs Triton, which exists only for Linux")
pytestmark = [pytest.mark.gpu, pytest.mark.slow]

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
BUILD = """
import triton
from triton.backends.compiler import GPUTarget
from tacitflow.ops.gpu import census, correlation
tile = {"RADIUS": 4, "PIXELS": 64, "CHANNELS": 32}
jobs = [(kernel, tile, "*bf16") for kernel in (correlation.forward_kernel, correlation.backward_kernel)]
jobs += [(census.kernel, {"RADIUS": 3, "BACKWARD": way, "PIXELS": 256}, "*fp32") for way in (False, True)]
for kernel, constants, pointer in jobs:
    sizes = dict.fromkeys(("pixels", "channels", "height", "width"), "i32") | dict.fromkeys(constants, "constexpr")
    source = triton.compiler.ASTSource(kernel, {name: sizes.get(name, pointer) for name in kernel.arg_names}, constants)
    print(len(triton.compile(source, GPUTarget("cuda", 90, 32)).asm["cubin"]))
"""


@pytest.fixture(scope="module")
def verdicts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gpu, "DEVICES", {DEVICE.type})
        patch.setattr(gpu, "passed", {})
        assert prepare_kernels(DEVICE) == "Triton kernels for correlation and census"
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
    with reference_ops():
        for ours, theirs in zip(found, answers(operation, images()), strict=True):
            torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * theirs.abs().max().item())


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
    gpu.passed.clear()
    (image, _) = pair(1, 1, 4, 4)
    assert gpu.kernel("census", lambda *arguments: 1.01 * plain_census(*arguments), image) is None
    assert prepare_kernels(DEVICE) == "Triton kernels for correlation"


def test_they_build_for_a_real_gpu(tmp_path):
    environment = {**os.environ, "TESTS_HIDE_TRITON": "", "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", BUILD], env=environment, capture_output=True, text=True)
    assert [int(size) > 0 for size in done.stdout.split()] == [True] * 4, done.stderr
