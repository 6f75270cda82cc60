"""The Python side of candidates.c."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tacitflow.ops.cpu.build import channels_last, new_floats, run
from tacitflow.ops.cpu.function import Kernel
from tacitflow.ops.cpu.image import described

MOST_CANDIDATES = 32
LOOKS = 4


class Probe(Kernel):
    @staticmethod
    def forward(ctx: Any, own: Tensor, other: Tensor, flow: Tensor, table: Tensor, margin: int) -> Tensor:
        given = channels_last(own), channels_last(other.expand_as(own)), flow.contiguous(), table
        ctx.save_for_backward(*given)
        ctx.numbers, products = (len(table), margin, *own.shape), new_floats(len(own), len(table), *own.shape[2:])
        run("probe", *given, products, *ctx.numbers)
        return products

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        grads = [torch.zeros_like(each) for each in saved[:2]]
        run("probe_backward", grad.contiguous(), *saved, *grads, *ctx.numbers)
        return *grads, None, None, None


class Choose(Kernel):
    @staticmethod
    def forward(ctx: Any, planes: Tensor, logits: Tensor, table: Tensor, margin: int) -> Tensor:
        given, (batch, count, *size) = (planes.contiguous(), logits.contiguous(), table), logits.shape
        ctx.save_for_backward(*given)
        ctx.numbers, flow = (count, margin, batch, *size), new_floats(batch, 2, *size)
        run("choose_among", *given, flow, *ctx.numbers)
        return flow

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        planes, logits, table = ctx.saved_tensors
        grads = torch.zeros_like(planes), new_floats(*logits.shape)
        run("choose_among_backward", grad.contiguous(), planes, logits, table, *grads, *ctx.numbers)
        return *grads, None, None


def with_tests(logits: Tensor, weight: Tensor, tests: Tensor, gain: float) -> Tensor:
    """Without a gradient."""
    batch, _, height, width = logits.shape
    out, lines = new_floats(*logits.shape), new_floats(torch.get_num_threads(), 4, width)
    logits = logits if logits.stride(3) == 1 else logits.contiguous()
    given = described(logits, weight.expand(batch, 1, height, width)), tests.expand_as(logits).contiguous()
    run("with_tests", *given, out, lines, batch, height, width, float(gain))
    return out
