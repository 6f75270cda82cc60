"""The Python side of upsample.c."""

from typing import Any

from torch import Tensor
from torch.autograd.function import once_differentiable

from tacitflow.ops.cpu.build import channels_last, new_image, run
from tacitflow.ops.cpu.function import Kernel


class ConvexMix(Kernel):
    """Works the softmax out again in the backward pass, instead of keeping it."""

    @staticmethod
    def forward(ctx: Any, around: Tensor, logits: Tensor, scale: float) -> Tensor:
        around, logits = channels_last(around), channels_last(logits.expand(len(around), -1, *around.shape[2:]))
        ctx.save_for_backward(around, logits)
        count = logits.shape[1] // 9
        ctx.numbers, mixed = (around.numel() // 18, count, float(scale)), new_image(around, 2 * count)
        run("mix", around, logits, mixed, *ctx.numbers)
        return mixed

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        around, logits = ctx.saved_tensors
        grads = new_image(around, 18).zero_(), new_image(logits, logits.shape[1])
        run("mix_backward", channels_last(grad), around, logits, *grads, *ctx.numbers)
        return *grads, None
