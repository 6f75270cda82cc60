"""Batch normalisation, whose statistics tie the samples of a pass together, and change in every pass."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor, nn

from tacitflow.config.stages import Config
from tacitflow.utils.errors import InputError

PLAIN = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def live_norms(model: nn.Module) -> dict[str, nn.Module]:
    """The layers that normalise by the batch's own statistics."""
    norms = ((name, layer) for name, layer in model.named_modules() if isinstance(layer, PLAIN))
    return {name: layer for name, layer in norms if layer.training or layer.running_mean is None}


def running_statistics(model: nn.Module) -> list[Tensor]:
    return [buffer for layer in live_norms(model).values() for buffer in layer.buffers(recurse=False)]


def freeze_norms(model: nn.Module) -> None:
    for layer in live_norms(model).values():
        layer.eval()


def synchronize_norms(model: nn.Module, group: dist.ProcessGroup) -> None:
    """In place; the parameters and the statistics stay the same objects, under the same names."""
    if live_norms(model):
        nn.SyncBatchNorm.convert_sync_batchnorm(model, group)


@contextmanager
def statistics_kept(model: nn.Module) -> Iterator[None]:
    """For a pass that repeats an earlier one. It changes copies, as autograd may hold the statistics themselves."""
    layers = live_norms(model).values()
    kept = [(layer, name, buffer) for layer in layers for name, buffer in layer.named_buffers(recurse=False)]
    for layer, name, buffer in kept:
        setattr(layer, name, buffer.clone())
    try:
        yield
    finally:
        for layer, name, buffer in kept:
            setattr(layer, name, buffer)


def check_norms(model: nn.Module, config: Config, processes: int, device: torch.device) -> None:
    """Refuses a run whose statistics would be those of a part of the batch."""
    norms, train = live_norms(model), config.train
    if train.freeze_batch_norm:
        if name := next((name for name, layer in norms.items() if layer.running_mean is None), None):
            raise InputError(f"train.freeze_batch_norm is on, but the layer {name} keeps no statistics to freeze.")
        return
    can_share = device.type == "cuda" and all(type(layer) in PLAIN for layer in norms.values())
    if (train.accumulate or 1) > 1:
        split = "train.accumulate would give it a part of the batch; leave that out"
    elif processes > config.parallel.tensor and not can_share:
        split = "only torch's own layers on CUDA can share them between processes; train with --nproc 1"
    else:
        return
    if norms:
        raise InputError(
            f"The layer {next(iter(norms))} normalises by the statistics of the whole batch, and {split}, "
            "or use its stored statistics with --set train.freeze_batch_norm=true."
        )
