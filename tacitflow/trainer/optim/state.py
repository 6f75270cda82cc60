"""An optimizer under a layout. Whole, its state is keyed "parameter name/quantity", so that no layout shows."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from tacitflow.trainer.optim.muon import Muon
from tacitflow.trainer.parallel.layout import Layout

COUNTERS = ("step", "eta", "mu", "mu_product")  # torch.optim's quantities that are one number, whatever the parameter


def lay_out(optimizer: Optimizer, layout: Layout) -> Optimizer:
    """From a new optimizer of the laid-out model's parameters."""
    if layout.config.strategy == "zero1" and layout.ranks.data_count > 1:
        from torch.distributed.optim import ZeroRedundancyOptimizer  # slow to import

        optimizer = ZeroRedundancyOptimizer(optimizer.param_groups, partial(_narrowed, optimizer), layout.data_group)  # type: ignore[arg-type]
    if isinstance(own := own_optimizer(optimizer), Muon):
        own.layout = layout
    return optimizer


def _narrowed(optimizer: Optimizer, groups: list[dict[str, Any]]) -> Optimizer:
    """To this rank's parameters. A new one of its class would lack the arguments and hooks that a plug-in gave it."""
    optimizer.param_groups, own = groups, {each for group in groups for each in group["params"]}
    for parameter in optimizer.state.keys() - own:
        del optimizer.state[parameter]
    return optimizer


def own_optimizer(optimizer: Optimizer) -> Optimizer:
    """Under zero1, the one that steps this rank's parameters."""
    return getattr(optimizer, "optim", optimizer)


def whole_state(optimizer: Optimizer, layout: Layout) -> dict[str, Tensor]:
    own, tensors = own_optimizer(optimizer), {}
    for name, parameter in layout.parameters.items():
        for quantity, value in sorted(own.state.get(parameter, {}).items()):
            if value is not None:
                value = torch.as_tensor(value)
                laid_out = quantity not in COUNTERS and value.shape == parameter.shape
                tensors[f"{name}/{quantity}"] = (layout.whole(parameter, value) if laid_out else value).cpu()
    parts = [tensors] if own is optimizer else layout.ranks.gather(tensors)
    return {key: value for part in parts for key, value in part.items()}


def restore_state(optimizer: Optimizer, layout: Layout, tensors: dict[str, Tensor]) -> None:
    own = own_optimizer(optimizer)
    places = {each: place for place, each in enumerate(each for group in own.param_groups for each in group["params"])}
    state: dict[int, dict[str, Any]] = {}
    for key, value in tensors.items():
        name, _, quantity = key.rpartition("/")
        if (parameter := layout.parameters.get(name)) is not None and parameter in places:
            laid_out = quantity not in COUNTERS and value.shape == layout.shapes[parameter]
            own_value = layout.part(parameter, value) if laid_out else value.clone()
            state.setdefault(places[parameter], {})[quantity] = own_value
    own.load_state_dict(own.state_dict() | {"state": state})
