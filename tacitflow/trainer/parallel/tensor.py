"""1D tensor parallelism for convolutions, after Megatron-LM (Shoeybi et al., 2019).

The collectives are explicit, because `conv2d` on a DTensor that is sharded by output channel silently returns only
this rank's channels.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, Literal, cast

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tacitflow.config.schema import ParallelConfig
from tacitflow.ops.layers.convolution import Conv
from tacitflow.trainer.parallel.trace import ModuleTrace

Role = Literal["alone", "first", "second"]  # by output and gathered; by output; by input and summed

POINTWISE = (nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid, nn.Identity)


def plan_splits(model: nn.Module, trace: ModuleTrace, config: ParallelConfig) -> dict[str, Role]:
    """The convolutions to split, by name."""
    modules = dict(model.named_modules())
    usable = {
        name: module
        for name, module in modules.items()
        if isinstance(module, nn.Conv2d) and name in trace.sealed and module.groups == 1
        if set(dict(module.named_parameters())) <= {"weight", "bias"}
    }
    roles: dict[str, Role] = {
        name: "alone"
        for name, conv in usable.items()
        if conv.out_channels >= config.tensor_min_channels and conv.out_channels % config.tensor == 0
    }
    for first, second in _neighbours(modules, trace):
        known = all(type(modules[name]).forward in (nn.Conv2d.forward, Conv.forward) for name in (first, second))
        if roles.get(first) == "alone" and second in usable and known:
            roles[first], roles[second] = "first", "second"
    return roles


def _neighbours(modules: dict[str, nn.Module], trace: ModuleTrace) -> Iterator[tuple[str, str]]:
    """Layers that follow each other in an `nn.Sequential`, but for activations, and are called by nothing else."""
    names = {module: name for name, module in modules.items()}
    for name, chain in modules.items():
        if isinstance(chain, nn.Sequential) and type(chain).forward is nn.Sequential.forward:
            for first, second in pairwise(names[layer] for layer in chain if type(layer) not in POINTWISE):
                if trace.calls[first] == trace.calls[second] == trace.calls[name]:
                    yield first, second


def split(model: nn.Module, roles: dict[str, Role], group: dist.ProcessGroup) -> dict[str, int]:
    """Keep only this rank's channels. Returns the axis that each parameter was cut along, by name."""
    axes = {}
    for name, role in roles.items():
        conv = cast(nn.Conv2d, model.get_submodule(name))
        for key, parameter in conv.named_parameters():
            if role != "second" or key == "weight":
                axis = axes[f"{name}.{key}"] = int(role == "second")
                parameter.data = parameter.data.chunk(group.size(), axis)[group.rank()].clone()
        _add_collectives(conv, role, group)
    return axes


def _add_collectives(conv: nn.Conv2d, role: Role, group: dist.ProcessGroup) -> None:
    forward = conv.forward

    def shared(*inputs: Any, **options: Any) -> Any:
        with _Collectives(conv.weight.shape, role, group):
            return forward(*inputs, **options)

    conv.forward = shared  # type: ignore[method-assign]
    if isinstance(conv, Conv):
        conv.whole = False


class _Collectives(TorchFunctionMode):
    """Around the convolution alone, so that whatever a subclass does with its input or result still holds."""

    def __init__(self, shape: torch.Size, role: Role, group: dist.ProcessGroup) -> None:
        super().__init__()
        self.shape, self.role, self.group = shape, role, group

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (self.convolve if func is F.conv2d else func)(*args, **kwargs or {})

    def convolve(self, input: Tensor, weight: Tensor, bias: Tensor | None = None, *rest: Any, **options: Any) -> Tensor:
        if weight.shape != self.shape:  # a subclass's fixed filter, which is not split
            return F.conv2d(input, weight, bias, *rest, **options)
        if self.role == "second":
            total = _SumForward.apply(F.conv2d(input, weight, None, *rest, **options), self.group)
            return total if bias is None else total + bias.to(total.dtype)[:, None, None]
        own = F.conv2d(_SumBackward.apply(input, self.group), weight, bias, *rest, **options)
        return _Gather.apply(own, self.group) if self.role == "alone" else own


def gather(own: Tensor, axis: int, group: dist.ProcessGroup) -> Tensor:
    own = own.contiguous()
    parts = [torch.empty_like(own) for _ in range(group.size())]
    dist.all_gather(parts, own, group)
    return torch.cat(parts, axis)


def _sum(own: Tensor, group: dist.ProcessGroup) -> Tensor:
    total = own.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total, group=group)
    return _laid_out_as(own, total)


def _laid_out_as(model: Tensor, tensor: Tensor) -> Tensor:
    return tensor if model.is_contiguous() else tensor.contiguous(memory_format=torch.channels_last)


class _SumForward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor, group: dist.ProcessGroup) -> Tensor:
        return _sum(own, group)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None


class _SumBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, group: dist.ProcessGroup) -> Tensor:
        ctx.group = group
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _sum(grad, ctx.group), None


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor, group: dist.ProcessGroup) -> Tensor:
        ctx.group = group
        return _laid_out_as(own, gather(own, 1, group))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad.chunk(ctx.group.size(), 1)[ctx.group.rank()], None
