"""Skipping a bad step without waiting for the device: take the step, and put the old values back."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.optim import Optimizer

from tacitflow.config.schema import TORCH_OPTIMIZERS
from tacitflow.trainer.optim.flat import joined, write_back
from tacitflow.trainer.optim.muon import Muon
from tacitflow.trainer.optim.state import own_optimizer
from tacitflow.trainer.parallel.layout import local


def can_undo(optimizer: Optimizer, device: torch.device) -> bool:
    """Whether all that a step changes is a tensor on that device. Of a plug-in's optimizer, that cannot be known."""
    own = own_optimizer(optimizer)
    if type(own) not in (Muon, *TORCH_OPTIMIZERS.values()):
        return False
    counts_on_device = all(group.get("fused") or group.get("capturable") for group in own.param_groups)
    return device.type == "cpu" or counts_on_device or type(own) is torch.optim.SGD


def with_gradient(optimizer: Optimizer) -> list[Tensor]:
    return [each for group in optimizer.param_groups for each in group["params"] if each.grad is not None]


def changed_by_step(optimizer: Optimizer) -> list[Tensor]:
    weights, states = with_gradient(optimizer), own_optimizer(optimizer).state
    return weights + [value for each in weights for value in states.get(each, {}).values() if value is not None]


@contextmanager
def undone_unless(keep: Tensor, tensors: Iterable[Tensor]) -> Iterator[None]:
    """What this block writes to the tensors stands only if `keep` is true."""
    by_type = defaultdict(list)
    for each in tensors:
        by_type[each.dtype].append(local(each.detach()))
    before = [joined(own) for own in by_type.values()]
    yield
    for own, old in zip(by_type.values(), before, strict=True):
        write_back(torch.where(keep, joined(own), old, out=old), own)
