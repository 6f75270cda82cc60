"""The Python side of relax.c and solve.c."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.autograd.function import once_differentiable

from tacitflow.ops.cpu.build import ask, new_floats, run
from tacitflow.ops.cpu.function import Kernel


def differences(image: Tensor) -> Tensor:
    """Without a gradient."""
    out = new_floats(len(image), 2 * image.shape[1], *image.shape[2:])
    run("differences", image.contiguous(), out, *image.shape)
    return out


def solve(
    equations: Tensor, weights: Tensor, diffs: Tensor, constants: Sequence[float], omegas: Sequence[float]
) -> Tensor:
    """`System` and `Sweeps` in one, without a gradient."""
    given, (batch, _, *size) = [each.contiguous() for each in (equations, weights, diffs)], diffs.shape
    scratch, step = new_floats(ask("solve_size", batch, *size)), new_floats(batch, 2, *size)
    run("solve", *given, step.new_tensor(omegas), scratch, step, len(omegas), batch, *size, *constants)
    return step


class System(Kernel):
    """Of images with 5, 3 and 4 channels, and one batch size."""

    @staticmethod
    def forward(
        ctx: Any, equations: Tensor, weights: Tensor, diffs: Tensor, constants: Sequence[float]
    ) -> tuple[Tensor, Tensor, Tensor]:
        given, (batch, _, *size) = [each.contiguous() for each in (equations, weights, diffs)], diffs.shape
        inverse, force, links = (new_floats(batch, count, *size).detach() for count in (3, 2, 2))
        run("system_of", *given, inverse, force, links, batch, *size, *constants)
        ctx.save_for_backward(*given, inverse, links)
        return inverse, force, links

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        saved, (batch, _, *size) = ctx.saved_tensors, grads[0].shape
        for_equations = new_floats(batch, 5, *size) if ctx.needs_input_grad[0] else None
        for_weights, for_diffs, scratch = (new_floats(batch, count, *size) for count in (3, 4, 1))
        given = [each.contiguous() for each in grads]
        run("system_backward", *saved, *given, for_equations, for_weights, for_diffs, scratch, batch, *size)
        return for_equations, for_weights, for_diffs, None


class Sweeps(Kernel):
    @staticmethod
    def forward(ctx: Any, inverse: Tensor, force: Tensor, links: Tensor, omegas: Sequence[float]) -> Tensor:
        given = inverse.contiguous(), force.contiguous(), links.contiguous(), force.new_tensor(omegas)
        steps = new_floats(len(omegas) + 1, *force.shape)
        steps[0] = 0
        ctx.numbers = len(omegas), len(force), *force.shape[2:]
        run("relax", *given, steps, *ctx.numbers)
        ctx.save_for_backward(*given, steps)
        return steps[-1].detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        work, grads = grad.new_zeros(3, *grad.shape), [each.new_zeros(each.shape) for each in saved[:3]]
        work[0] = grad
        run("relax_backward", *saved, work, *grads, *ctx.numbers)
        return *grads, None
