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
from tacitflow.utils.errors import InputError, suggest

Group = dict[str, Any]  # of an optimizer's parameters

FUSES_ADAGRAD = torch.__version__ >= "2.13"  # on CUDA
TUNED = ("lr", "betas", "momentum", "weight_decay")


def make_optimizer(model: nn.Module, train: TrainConfig) -> torch.optim.Optimizer:
    groups = _groups(model, train)
    options: dict[str, Any] = {"eps": 1e-7} if train.optim in ("adam", "adamw", "muon") else {}
    if not train.optim_params.keys() & {"foreach", "fused", "capturable"}:
        options |= _on_device(train.optim, next(model.parameters()).device)
    kind: Any = Muon if train.optim == "muon" else TORCH_OPTIMIZERS[train.optim]
    try:
        made = kind(groups, **options | train.optim_params)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"train.optim_params does not suit {train.optim}: {str(error).rstrip('.')}.") from error
    for group in made.param_groups:
        group["configured"] = _configured(group, train, train.lr, train.momentum)
        group.update(group["configured"])
        group["lr"] *= train.part_rates.get(group.get("name", ""), 1)
    return made


def _groups(model: nn.Module, train: TrainConfig) -> list[Group]:
    """Weights and biases are apart, as is each part with a rate of its own. A group names the key of its decay."""
    rates, parts = train.part_rates, [name for name, part in model.named_children() if list(part.parameters())]
    if odd := min(rates.keys() - set(parts), default=None):
        raise InputError(f"train.part_rates names {odd}, which is no part of the network; {suggest(odd, parts)}")
    if rates and not any(rates.get(name, 1) for name in parts):
        raise InputError("train.part_rates freezes the whole network; give one part a rate above 0.")
    groups: dict[tuple[str, str], list[nn.Parameter]] = {("", "weight_decay"): [], ("", "bias_decay"): []}
    for name, parameter in model.named_parameters():
        if rates.get(part := name.partition(".")[0]) != 0:
            decay = "bias_decay" if name.endswith("bias") else "weight_decay"
            groups.setdefault((part if part in rates else "", decay), []).append(parameter)
    return [
        {"params": own, "decay_key": decay} | ({"name": part} if part else {}) for (part, decay), own in groups.items()
    ]


def _on_device(name: str, device: torch.device) -> dict[str, bool]:
    """torch's switch that keeps the count of steps beside the weights, where a bad step can be undone."""
    fused = {"cpu": ("adamw",), "mps": ("adam", "adamw")}
    if name in fused.get(device.type, ("adam", "adamw", *["adagrad"] * FUSES_ADAGRAD)):
        return {"fused": True}
    if device.type in fused or "capturable" not in signature(TORCH_OPTIMIZERS[name]).parameters:
        return {}
    warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
    return {"capturable": True}


def tune(optimizer: torch.optim.Optimizer, phase: Phase, step: int, seconds: float = 0) -> dict[str, float]:
    """Scale each group's own rate, momentum and decay as the config's have changed. Gives the rates, by group.

    The first call notes the groups' own settings, so it must be for the stage that the optimizer was made in.
    """
    train, rates = phase.config.train, {}
    for place, group in enumerate(optimizer.param_groups):
        base = group.setdefault("configured", _configured(group, train, train.lr, train.momentum))
        own = group.setdefault("own", {key: group[key] for key in base})
        now = _configured(group, train, *rate_and_momentum(phase, step, seconds))
        group.update({key: _scaled(key, own[key], base[key], now[key]) for key in base})
        name = str(group.get("name", place))
        rates[f"{name}_{place}" if name in rates else name] = float(group.get("lr") or 0)
    return rates


def _configured(group: Group, train: TrainConfig, rate: float, momentum: float) -> dict[str, Any]:
    """The config's values for those settings that the group has, and that `train.optim_params` does not fix."""
    decay = getattr(train, group.get("decay_key", "weight_decay"))
    values = dict(zip(TUNED, (rate, (momentum, train.beta), momentum, decay), strict=True))
    return {key: value for key, value in values.items() if group.get(key) is not None and key not in train.optim_params}


def _scaled(key: str, own: Any, base: Any, now: Any) -> Any:
    """`own`, changed as `base` has changed to `now`. Of a momentum the odds are scaled, so that it stays under 1."""
    if key == "betas":
        return (*(_scaled("momentum", *each) for each in zip(own, base, now, strict=False)), *own[2:])
    if own == base:
        return now
    if now == base or not base:
        return own
    if key == "momentum":
        ahead = own * now * (1 - base)
        return ahead / (ahead + (1 - own) * (1 - now) * base)
    return own * now / base
