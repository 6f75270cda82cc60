"""The Python side of winograd.c: a 3 x 3 convolution of several images as one, with its bias and LeakyReLU."""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tacitflow.ops.cpu.build import ask, channels_last, evenly_pitched, new_floats, new_image, run
from tacitflow.ops.cpu.function import Kernel


class Winograd(Kernel):
    """Keeps only the parts and the result, which the layers around it keep anyway."""

    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, bias: Tensor | None, dilation: int, slope: float | None, *parts: Tensor
    ) -> Tensor:
        parts = tuple(map(evenly_pitched, parts))
        out = _convolve(parts[0], _describe(parts), weight, dilation, _Finish(bias, slope=slope))
        ctx.save_for_backward(weight, None if slope is None else out, *parts)
        ctx.dilation, ctx.slope = dilation, slope
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weight, out, *parts = ctx.saved_tensors
        grad = evenly_pitched(grad)
        gated = _describe([grad], out, ctx.slope)
        for_weight = for_bias = None
        for_parts: Sequence[Tensor | None] = [None] * len(parts)
        if any(ctx.needs_input_grad[:2]):
            for_weight, for_bias = _weight_gradient(grad, _describe(parts), gated, weight, ctx.dilation)
        if any(ctx.needs_input_grad[4:]):
            joined = _convolve(grad, gated, weight, ctx.dilation, _Finish(), transposed=True)
            for_parts = joined.split([part.shape[1] for part in parts], dim=1)
        return for_weight, for_bias if ctx.needs_input_grad[1] else None, None, None, *for_parts


class ResidualWinograd(Kernel):
    """An image plus the convolution of its ReLU."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor, dilation: int, image: Tensor) -> Tensor:
        image, ctx.dilation = channels_last(image), dilation
        ctx.save_for_backward(weight, image)
        return _convolve(image, _describe([image], image), weight, dilation, _Finish(bias, skip=image))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (weight, image), grad = ctx.saved_tensors, channels_last(grad)
        described, finish = _describe([grad]), _Finish(gate=image, skip=grad, slope=0)
        for_layer = _weight_gradient(grad, _describe([image], image), described, weight, ctx.dilation)
        return *for_layer, None, _convolve(grad, described, weight, ctx.dilation, finish, transposed=True)


class _Finish(NamedTuple):
    bias: Tensor | None = None
    gate: Tensor | None = None
    skip: Tensor | None = None
    slope: float | None = None


class _Part(ctypes.Structure):
    _fields_ = (
        *(("data", ctypes.c_void_p), ("gate", ctypes.c_void_p)),
        *(("channels", ctypes.c_int64), ("pitch", ctypes.c_int64), ("slope", ctypes.c_float)),
    )


def _describe(parts: Sequence[Tensor], gate: Tensor | None = None, slope: float | None = None) -> ctypes.Array[_Part]:
    address = None if gate is None else gate.data_ptr()
    return (_Part * len(parts))(*(_Part(x.data_ptr(), address, x.shape[1], x.stride(3), slope or 0) for x in parts))


def _convolve(
    like: Tensor, parts: Any, weight: Tensor, dilation: int, finish: _Finish, transposed: bool = False
) -> Tensor:
    inputs, outputs = weight.shape[:2] if transposed else weight.shape[1::-1]
    out = new_image(like, outputs)
    scratch = new_floats(ask("scratch_size", torch.get_num_threads(), 1, inputs, outputs))
    bias, gate, skip, slope = finish
    buffers = weight.contiguous(), None if bias is None else bias.contiguous(), gate, skip, out, scratch
    sizes = inputs, outputs, len(like), *like.shape[2:], dilation
    run("convolve", parts, *buffers, *sizes, transposed, float(1 if slope is None else slope))
    return out


def _weight_gradient(like: Tensor, parts: Any, grad: Any, weight: Tensor, dilation: int) -> tuple[Tensor, Tensor]:
    (outputs, inputs), threads = weight.shape[:2], torch.get_num_threads()
    grads = like.new_empty(weight.shape), like.new_empty(outputs)
    scratch = new_floats(ask("scratch_size", threads, threads, inputs, outputs))
    run("weight_gradient", parts, grad, *grads, scratch, inputs, len(like), *like.shape[2:], dilation)
    return grads
