"""The optimizer by name, and its settings at each step."""

import warnings
from inspect import signature
from typing import Any

import torch
from torch import nn

from tacitflow.config.schema import TORCH_OPTIMIZERS, TrainConfig
from tacitflow.config.stages import Phase
from tacitflow.trainer.optim.muon import Muon
from tacitflow.trainer.optim.schedules import rate_and_momentum
from tacitflow.utils.errors import InputError


def make_optimizer(model: nn.Module, train: TrainConfig) -> torch.optim.Optimizer:
    """With weights and biases apart. Each group names the config key of its decay."""
    groups: dict[str, list[nn.Parameter]] = {"weight_decay": [], "bias_decay": []}
    for name, parameter in model.named_parameters():
        groups["bias_decay" if name.endswith("bias") else "weight_decay"].append(parameter)
    options: dict[str, Any] = {"eps": 1e-7} if train.optim in ("adam", "adamw", "muon") else {}
    if not train.optim_params.keys() & {"foreach", "fused", "capturable"}:
        options |= _on_device(train.optim, next(model.parameters()).device)
    kind: Any = Muon if train.optim == "muon" else TORCH_OPTIMIZERS[train.optim]
    try:
        return kind([{"params": own, "decay_key": key} for key, own in groups.items()], **options | train.optim_params)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"train.optim_params does not suit {train.optim}: {str(error).rstrip('.')}.") from error


def _on_device(name: str, device: torch.device) -> dict[str, bool]:
    """torch's switch that keeps the count of steps beside the weights, where a bad step can be undone."""
    fused = {"cpu": ("adamw",), "mps": ("adam", "adamw")}
    if name in fused.get(device.type, ("adam", "adamw", "adagrad")):
        return {"fused": True}
    if device.type in fused or "capturable" not in signature(TORCH_OPTIMIZERS[name]).parameters:
        return {}
    warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
    return {"capturable": True}


def tune(optimizer: torch.optim.Optimizer, phase: Phase, step: int) -> float:
    """Set the rate and, where the optimizer has them, the momentum and the decay. Returns the rate."""
    train = phase.config.train
    rate, momentum = rate_and_momentum(phase, step)
    for group in optimizer.param_groups:
        group["lr"] = rate
        if "decay_key" in group:
            settings = {"betas": (momentum, train.beta), "momentum": momentum}
            settings["weight_decay"] = getattr(train, group["decay_key"])
            group.update({key: value for key, value in settings.items() if key in group.keys() - train.optim_params})
    return rate
