"""The Python side of pointwise.c."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tacitflow.ops.cpu.build import WIDEST_VECTOR, ask, new_floats, new_image, run
from tacitflow.ops.cpu.function import Kernel
from tacitflow.ops.cpu.image import described


class MixChannels(Kernel):
    """Never joins the parts. Each one's gradient is planar if it is, and otherwise channels last."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor, planar: bool, *parts: Tensor) -> Tensor:
        ctx.save_for_backward(weight, *parts)
        return _mix(parts, weight, bias, planar)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weight, *parts = ctx.saved_tensors
        columns = weight.T.split([part.shape[1] for part in parts])
        for_parts = (
            _mix([grad], own, None, part.is_contiguous()) if wanted else None
            for part, own, wanted in zip(parts, columns, ctx.needs_input_grad[3:], strict=True)
        )
        for_layer = _weight_gradient(parts, grad, weight) if any(ctx.needs_input_grad[:2]) else (None, None)
        return *for_layer, None, *for_parts


def _mix(parts: Sequence[Tensor], weight: Tensor, bias: Tensor | None, planar: bool) -> Tensor:
    (batch, _, *size), (outputs, inputs) = parts[0].shape, weight.shape
    out = new_floats(batch, outputs, *size).detach() if planar else new_image(parts[0], outputs)
    layer = weight, *weight.stride(), None if bias is None else bias.contiguous()
    rows = new_floats(1 + inputs, outputs + WIDEST_VECTOR)
    run("pointwise", described(*parts, out), len(parts), *layer, rows, inputs, batch, *size)
    return out


def _weight_gradient(parts: Sequence[Tensor], grad: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    outputs, inputs = weight.shape
    sums = grad.new_zeros(torch.get_num_threads(), 1 + inputs, ask("padded_size", outputs))
    run("pointwise_weight_gradient", described(*parts, grad), len(parts), sums, inputs, len(grad), *grad.shape[2:])
    total = sums.sum(0)[:, :outputs]
    return total[1:].T, total[0]
