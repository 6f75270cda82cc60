"""Changes to how a model's forward pass runs, applied from outside: recomputing, half precision and compiling."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tacitflow.config.schema import TrainConfig
from tacitflow.models.network import Flows
from tacitflow.ops.image.warp import full_precision
from tacitflow.trainer.batch_norm import freeze_norms, live_norms, statistics_kept
from tacitflow.trainer.parallel.trace import ModuleTrace

HALF = {"bf16": torch.bfloat16, "fp16": torch.float16}


def adapt_forward(model: nn.Module, train: TrainConfig, device: torch.device, trace: ModuleTrace) -> None:
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = train.cudnn_benchmark
        torch.backends.cudnn.allow_tf32 = train.tf32 != "off"
        torch.backends.cuda.matmul.allow_tf32 = train.tf32 == "all"
    if train.freeze_batch_norm:
        freeze_norms(model)
    for name, part in model.named_children():
        if train.part_rates.get(name) == 0:
            part.requires_grad_(False)
    if train.activation_checkpointing:
        recompute_blocks(model, trace)
    if train.precision != "fp32":
        use_half_precision(model, device, train.precision)
    if train.compile != "off":
        ours = type(model).__module__.startswith("tacitflow.")  # a plug-in's network may break into several graphs
        compile_forward(model, train.compile == "cuda_graphs", one_graph=ours and not train.plain_ops)


def compile_forward(model: nn.Module, cuda_graphs: bool, one_graph: bool) -> None:
    """Once for each shape of pass. A stage has at most a few, and they are the same in every step."""
    mode = "reduce-overhead" if cuda_graphs else None
    model.forward = torch.compile(model.forward, fullgraph=one_graph, dynamic=False, mode=mode)


def use_half_precision(model: nn.Module, device: torch.device, precision: str) -> None:
    """Only the network's forward pass is autocast. Its weights, its flows and all that follows stay in fp32."""
    exact = model.forward

    def forward(*arguments: Any, **keywords: Any) -> Flows:
        with torch.autocast(device.type, HALF[precision]):
            flows = exact(*arguments, **keywords)
        return _in_full_precision(flows)

    model.forward = forward


def _in_full_precision(part: Any) -> Any:
    """Every tensor in nested records and lists."""
    if torch.is_tensor(part):
        return full_precision(part)
    parts = list(map(_in_full_precision, part))
    return type(part)(*parts) if hasattr(part, "_fields") else parts


def recompute_blocks(model: nn.Module, trace: ModuleTrace) -> None:
    """The outermost blocks keep only their inputs, and run again in the backward pass."""
    for block in map(model.get_submodule, trace.outermost):
        if list(block.children()):  # a single layer has nothing inside to drop
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)
            if live_norms(block):
                block.forward = partial(block.forward, context_fn=partial(_first_and_repeated, block))


def _first_and_repeated(block: nn.Module) -> tuple[Any, Any]:
    return nullcontext(), statistics_kept(block)
