"""The C kernels in fp32 agree with their references in fp64, for each width of vector and number of threads."""

import os
import platform
import shutil
from contextlib import nullcontext
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch

from tacitflow.augment.appearance import change_appearance
from tacitflow.config.augmentation import AppearanceConfig
from tacitflow.ops.cpu import build
from tacitflow.ops.cpu.build import library
from tacitflow.ops.distances.census import census_distance
from tacitflow.ops.image.filters import box_mean, double, filter_and_halve, halve, local_mean
from tacitflow.ops.image.layout import channels_last, shuffle_pixels
from tacitflow.ops.image.spline import spline_pair
from tacitflow.ops.image.standardize import standardize
from tacitflow.ops.image.upsample import convex_upsample
from tacitflow.ops.image.warp import sample
from tacitflow.ops.layers.activations import saturate, squash
from tacitflow.ops.layers.convolution import Conv, Residual, mix_channels
from tacitflow.ops.layers.vectors import soft_argmax, unit, unit_of_sum
from tacitflow.ops.matching.candidates import (
    Candidate,
    along_axes,
    along_diagonals,
    carried_on,
    choose,
    match_along,
    with_tests,
)
from tacitflow.ops.matching.clues import Evidence, clues, roughness, seen_along
from tacitflow.ops.matching.correlation import correlation
from tacitflow.ops.matching.search import near_search
from tacitflow.ops.reference import reference_ops
from tacitflow.ops.variational.constancy import constancy
from tacitflow.ops.variational.relax import chebyshev, differences, variational_step
from tests.ops.emulated import BUILDS, emulated
from tests.support import TINY, step_lines

NARROWER = {"AVX512": ["-mno-avx512f", "-mno-avx"], "AVX2": ["-mno-avx"]}.get(
    torch.backends.cpu.get_cpu_capability(), []
)
EMULATING = bool(os.environ.get("TESTS_AARCH64"))
SEEDS = range(6)
CANDIDATES = [Candidate(), *along_axes(1, 8), *along_diagonals(2), *carried_on(3, 8), Candidate(of_near=0)]


@pytest.fixture(
    params=BUILDS if EMULATING else ["", *(pytest.param(each, marks=pytest.mark.slow) for each in NARROWER)]
)
def kernels(request, monkeypatch, tmp_path):
    if not EMULATING:
        monkeypatch.setenv("CC", f"{os.environ.get('CC', 'cc')} {request.param}")
    library.cache_clear()
    assert_built()
    with emulated(request.param, tmp_path) if EMULATING else nullcontext():
        yield
    library.cache_clear()
    torch.set_num_threads(1)


def assert_built():
    if platform.system() == "Windows" or not shutil.which(os.environ.get("CC", "cc").split()[0]):
        pytest.skip("needs a C compiler")
    assert not isinstance(library(), str), library()


def images(seed, *channels, least=1, most=24):
    """Of one size, in a layout that depends on the seed: planar, channels last, or cut out of a larger image."""
    torch.manual_seed(seed)
    torch.set_num_threads(1 + seed // 2)
    batch, (height, width) = 1 + seed % 2, torch.randint(least, most, (2,)).tolist()
    layouts = (
        lambda count: torch.randn(batch, count, height, width),
        lambda count: torch.randn(batch, height, width, count + 3).permute(0, 3, 1, 2)[:, 1:-2],
        lambda count: torch.randn(batch, height + 1, width + 2, count).permute(0, 3, 1, 2)[..., 1:, 2:],
    )
    return [layouts[(seed + place) % 3](count) for place, count in enumerate(channels)]


def assert_agrees(operation, inputs, kernel):
    answers = []
    for plain in (False, True):
        own = [(each.double() if plain else each.detach()).requires_grad_() for each in inputs]
        with reference_ops(plain), torch.profiler.profile(acc_events=True) as profile:
            output = operation(*own)
        assert (kernel in {event.name for event in profile.events()}) != plain
        weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
        answers.append([output, *torch.autograd.grad(output, own, weights.to(output.dtype))])
    for ours, theirs in zip(*answers, strict=True):
        assert_close(ours, theirs)
    with torch.no_grad():  # which goes past autograd, and for some operations to a kernel of its own
        assert_close(operation(*inputs), answers[1][0])


def assert_close(ours, theirs):
    torch.testing.assert_close(ours.double(), theirs, rtol=0, atol=1e-4 * theirs.abs().max().item())


@pytest.mark.parametrize(
    ("widths", "outputs", "dilation", "slope"),
    [((81, 32, 2), 37, 1, 0.1), ((33,), 2, 3, None), ((5, 16), 96, 8, 0.1), ((3,), 64, 2, 0.0), ((48,), 48, 1, None)],
)
def test_convolution(kernels, widths, outputs, dilation, slope):
    layer = Conv(sum(widths), outputs, dilation=dilation)
    layer.slope = slope

    def convolve(weight, bias, *parts):
        return torch.func.functional_call(layer, {"weight": weight, "bias": bias}, parts)

    for seed in SEEDS[:4]:
        parts = images(seed, *widths, least=20, most=40)
        # The bias keeps each channel off the diff of the LeakyReLU, where rounding would pick the side.
        weights = [0.1 * torch.randn(layer.weight.shape) / sum(widths) ** 0.5, 2 * torch.randn(outputs).sign()]
        assert_agrees(convolve, [*weights, *parts], "Winograd")


def test_a_convolution_refuses_inputs_that_do_not_fit():
    for parts in ([torch.rand(1, 5, 32, 32)], [torch.rand(1, 2, 32, 32), torch.rand(1, 2, 32, 31)]):
        with pytest.raises(RuntimeError):
            Conv(4, 4)(*parts)


@pytest.mark.parametrize("planar", [False, True])
def test_channels_are_mixed_where_they_lie(kernels, planar):
    def mixed(weight, bias, *parts):
        return mix_channels(parts, weight, bias, planar)

    for seed in SEEDS:
        widths, outputs = (1 + 9 * seed, 3, 16)[: 1 + seed % 3], (1, 8, 19, 36, 64, 17)[seed]
        parts = images(seed, *widths, most=(24, 120)[seed == 1])
        assert_agrees(mixed, [torch.randn(outputs, sum(widths)), torch.randn(outputs), *parts], "MixChannels")
    with pytest.raises(RuntimeError):
        mix_channels(parts[1:], torch.randn(4, sum(widths)), torch.randn(4), planar)
    rgb = torch.randn(2, 5, 53, 3).permute(0, 3, 1, 2)
    assert_agrees(mixed, [torch.randn(1, 3), torch.randn(1), rgb], "MixChannels")


def test_correlation(kernels):
    for seed in SEEDS:
        count = 16 * (1 + seed % 3)
        assert_agrees(partial(correlation, radius=1 + seed % 4), images(seed, count, count), "Correlation")


def test_census(kernels):
    for seed in SEEDS:
        pair = [0.02 * each for each in images(seed, 3, 3, least=7, most=40)]
        assert_agrees(partial(census_distance, radius=1 + seed % 3), pair, "Census")


def test_changes_of_appearance(kernels):
    config = AppearanceConfig(cj=True, cj_bri=0.5, cj_con=0.5, cj_sat=0.5, cj_hue=0.5, gamma=True, gblur=True)
    for seed in SEEDS:
        pairs = (images(seed, 6)[0] / 2 + 0.5).clamp(0.05, 1).unflatten(1, (2, 3))
        pairs[..., 0, 0] = 0.4  # grey has no hue
        results = []
        for plain in (False, True):
            with reference_ops(plain):
                rngs = [np.random.default_rng([seed, slot]) for slot in range(len(pairs))]
                results.append(change_appearance(pairs.double() if plain else pairs, config, rngs).float())
        torch.testing.assert_close(*results, atol=2e-5, rtol=0)
    assert change_appearance(pairs * torch.nan, config, rngs).isnan().all()


def test_convex_upsampling(kernels):
    for seed in SEEDS:
        factor = 4 * (1 + seed % 2)
        operation = partial(convex_upsample, factor=factor, scale=(0.25, 1, 30)[seed % 3])
        assert_agrees(operation, images(seed, 2, 9 * factor**2), "ConvexMix")


@pytest.mark.parametrize("padding", ["border", "zeros"])
def test_sampling(kernels, padding):
    for seed in SEEDS:
        (image,) = images(seed, (4, 3, 8, 32, 21, 2)[seed])
        points = 8 + 8 * torch.randn(len(image), 2, 9, 13)
        points[0, 0, 0, :4] = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30])
        assert_agrees(partial(sample, padding=padding), [image, points], "Sample")
        assert_same_values("sample_planes", partial(sample, padding=padding), image.contiguous(), points)


def assert_same_values(kernel, operation, *inputs):
    """For the C functions without a gradient. The reference must call none, and the fast path the one named."""
    with mock.patch.object(build, "_function", wraps=build._function) as looked_up:
        with reference_ops():
            expected = operation(*(each.double() for each in inputs))
        looked_up.assert_not_called()
        assert_close(operation(*inputs), expected)
    assert kernel in {call.args[0] for call in looked_up.call_args_list}


def test_filters(kernels):
    for seed in SEEDS:
        side, (image, frames) = 3 + 2 * (seed % 4), images(seed, 1 + 3 * seed, 1 + seed % 3, most=50)
        assert_agrees(partial(box_mean, side=side), [image], "BoxMean")
        assert_same_values("box_mean", partial(local_mean, side=side), image)
        assert_same_values("halve", halve, frames)
        assert_same_values("box_mean", lambda each: torch.cat(spline_pair(each), dim=1), frames)
        assert_agrees(partial(double, size=[2 * side - seed % 2 for side in image.shape[2:]]), [image], "Double")
        bank = torch.randn(1 + 3 * seed, frames.shape[1], 6, 6)
        assert_agrees(lambda bank, frames=frames: filter_and_halve(frames.to(bank.dtype), bank), [bank], "Filter")


@pytest.mark.parametrize(("width", "dilation"), [(16, 1), (19, 2), (64, 4)])
def test_residual_layer(kernels, width, dilation):
    layer = Residual(width, dilation)

    def apply(weight, bias, image):
        return torch.func.functional_call(layer, {"weight": weight, "bias": bias}, image)

    for seed in SEEDS[::2]:
        assert_agrees(apply, [layer.weight, layer.bias, *images(seed, width, least=16, most=40)], "ResidualWinograd")


def test_unit_vectors_and_soft_argmax(kernels):
    for seed in SEEDS:
        vectors, scores = images(seed, 1 + 5 * seed, (3 + 2 * (seed % 3)) ** 2)
        assert_agrees(lambda each: torch.cat(unit(each, 0.3), dim=1), [vectors], "Unit")
        assert_agrees(lambda each: torch.cat(soft_argmax(each, 2), dim=1), [scores], "Peak")
        assert_same_values("unit_of_sum", partial(unit_of_sum, floor=0.3), vectors, vectors.flip(3))
        assert_same_values(
            "unit_of_sum", lambda one, two, factor: unit_of_sum(one, two, 0.1, factor), *images(seed, 16, 16, 1)
        )


def test_the_near_search(kernels):
    for seed in SEEDS:
        ours, theirs = images(seed, 16, 16, most=(24, 12, 130)[seed % 3])
        for place in range(3):
            assert_same_values("search", lambda *given, place=place: near_search(*given)[place], ours, theirs)
    ours = torch.randn(1, 16, 55, 171)  # several tiles each way
    assert_same_values("search", lambda *given: torch.cat(near_search(*given), dim=1), ours, ours.roll(2, 3))


def test_clues(kernels):
    for seed in SEEDS:
        flow, colour, opposite = images(seed, 2, 3, 2, most=40)
        image = torch.randn(len(flow), 3, *(2 * side - seed % 2 for side in flow.shape[2:]))
        for place in range(4):
            assert_same_values(
                "seen_along", lambda *given, place=place: seen_along(*given)[place], 3 * flow, image, colour, opposite
            )
        assert_same_values("roughness", roughness, 3 * flow)
        evidence = images(seed, 2, 2, 2, 5, 4, 2, 1, 3, 4, 1, most=40)
        evidence[5] = evidence[5] * 10.0 ** (seed - 3)
        assert_same_values("clues", lambda *given: clues(Evidence(*given)), *evidence)


def test_standardized_frames(kernels):
    for seed in SEEDS:
        first, second = (1 + 10.0 ** -(seed % 3) * each for each in images(seed, 3, 3, least=2, most=70))
        first[0, :, 0, 0] = 0
        second[1:] = first[1:] = 0.3
        for place in range(2):
            assert_same_values("standardize", lambda *pair, place=place: standardize(*pair)[place], first, second)


def test_chains_of_operations_on_each_element(kernels):
    for seed in SEEDS:
        image, rgb = images(seed, 1 + 7 * seed, 3)
        assert_same_values("squash", squash, 5 * image)
        assert_same_values("saturate", partial(saturate, bound=1.5), image.mul_(4**seed))
        fours = images(seed, 4 + 4 * seed, least=2, most=40)[0].contiguous()[..., 1:, :]  # the kernel takes only planes
        assert_same_values(
            "shuffle_pixels", partial(shuffle_pixels, size=[2 * side - seed % 2 for side in fours.shape[2:]]), fours
        )
        assert torch.equal(channels_last(rgb.contiguous()), rgb)
        assert channels_last(rgb.contiguous()).is_contiguous(memory_format=torch.channels_last)


def test_candidates_are_matched_and_chosen(kernels):
    for seed in SEEDS:
        width = (8, 16, 5)[seed % 3]
        own, other, flow, logits, trust, look = images(seed, width, width, 2, len(CANDIDATES), 1, 4, most=40)

        def matched(own, other, flow=3 * flow):
            return match_along(own, other, flow.to(own.dtype), CANDIDATES)

        assert_agrees(matched, [own, other], "Probe")
        assert_agrees(partial(matched, flow=seed - 2.3 + 0.2 * flow), [own, other], "Probe")  # most offers lead nearby
        assert_same_values("with_tests", partial(with_tests, gain=4), logits, 9 * trust, logits.flip(1))
        assert_agrees(partial(choose, candidates=CANDIDATES), [flow, logits, trust, look / 2], "Choose")


def test_variational_step(kernels):
    def solved(factors, force, weights, diffs):
        x, y = factors.split(1, dim=1)
        equations = torch.cat([x * x + 0.1, y * y + 0.1, x * y, force], 1)
        return variational_step(equations, 2 * weights, diffs, chebyshev(7, 0.985))

    for seed in SEEDS:
        given = images(seed, 2, 2, 3, 4, least=2, most=40)
        assert_agrees(solved, given, "Sweeps")
        grey, other, flow = images(seed, 1, 1, 2, most=40)
        assert_same_values("differences", differences, given[0])
        assert_same_values("constancy", lambda *given: torch.cat(constancy(*given), dim=1), grey, other, 2 * flow)
    grey, other, flow = images(0, 1, 1, 2, least=60, most=70)  # with vectors that stay clear of the border
    assert_same_values("constancy", lambda *given: torch.cat(constancy(*given), dim=1), grey, other, flow)


@pytest.mark.parametrize("size", [(90, 16), (53, 47), (1, 9), (9, 1)])
def test_sweeps_that_go_down_a_band_together_keep_to_their_sample(kernels, size):
    for threads in (1, 2, 3):
        torch.set_num_threads(threads)
        equations, weights, diffs = (torch.rand(2, count, *size) for count in (5, 3, 4))
        equations[:, :2] += 1
        equations[1, 3] = torch.nan
        assert_same_values(
            "solve", lambda *given: variational_step(*given, chebyshev(24, 0.996))[:1], equations, weights, diffs
        )


@pytest.mark.parametrize(("compiler", "reason"), [("absent-cc", "No such file"), ("false", "could not build")])
def test_without_a_compiler_a_run_says_so_and_gives_the_same_losses(tiny, process, compiler, reason):
    assert_built()
    short = ("--set", "train.epoch_num=1")
    built, unbuilt = tiny(*short), process(*TINY, *short, env={**os.environ, "CC": compiler})
    assert "path      C kernels" in built.out
    assert "path      torch's operations" in unbuilt.out
    assert reason in unbuilt.out
    losses = [[line["loss"] for line in step_lines(each.folder).values()] for each in (built, unbuilt)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
