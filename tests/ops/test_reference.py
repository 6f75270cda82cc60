"""Every fast path in torch's own operations agrees with its reference implementation, gradients included."""

import pytest
import torch

from tacitflow.ops.distances.census import census_distance
from tacitflow.ops.distances.ssim import ssim_distance
from tacitflow.ops.matching.correlation import correlation
from tacitflow.ops.reference import reference_ops

OPERATIONS = {
    "correlation 4": lambda a, b: correlation(a, b, 4),
    "correlation 1": lambda a, b: correlation(a, b, 1),
    "census 1": census_distance,
    "census 3": lambda a, b: census_distance(a, b, 3),
    "ssim": ssim_distance,
}


def run(operation, inputs, plain, needed=(True, True)):
    inputs = [tensor.clone().requires_grad_(need) for tensor, need in zip(inputs, needed, strict=True)]
    with reference_ops(plain):
        output = operation(*inputs)
    weights = torch.rand(output.shape, generator=torch.Generator().manual_seed(1), dtype=output.dtype)
    (output * weights).sum().backward()
    return output, *(tensor.grad for tensor in inputs)


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("seed", range(8))
def test_values_and_gradients_agree_at_any_size_and_layout(name, seed):
    torch.manual_seed(seed)
    shape = (1 + seed % 3, 3, *torch.randint(3, 30, (2,)).tolist())
    layout = torch.channels_last if seed % 2 else torch.contiguous_format
    inputs = [(0.5 + 0.05 * torch.randn(shape).double()).contiguous(memory_format=layout) for _ in range(2)]
    needed = [(True, True), (True, False), (False, True)][seed % 3]
    fast, plain = (run(OPERATIONS[name], inputs, plain, needed) for plain in (False, True))
    torch.testing.assert_close(fast, plain, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_fast_path_keeps_far_less_for_the_backward_pass(name):
    def kept(plain):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            run(OPERATIONS[name], torch.rand(2, 1, 3, 32, 32), plain)
        return sum(sizes)

    assert kept(plain=False) < kept(plain=True) / 2


@pytest.mark.parametrize("plain", [False, True])
def test_correlation_orders_its_offsets_row_first(plain):
    first, second = torch.zeros(2, 1, 2, 11, 11)
    first[..., 5, 5] = 1
    second[..., 5 - 2, 5 + 3] = 1
    with reference_ops(plain):
        costs = correlation(first, second, 4)
    assert costs.nonzero().tolist() == [[0, (4 - 2) * 9 + 4 + 3, 5, 5]]
    assert costs.sum() == 1


def test_correlation_of_a_single_pixel():
    inputs = torch.rand(2, 2, 5, 1, 1)
    torch.testing.assert_close(*(run(OPERATIONS["correlation 4"], inputs, plain) for plain in (False, True)))
