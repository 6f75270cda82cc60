"""Kernels in Triton, as custom ops. A process uses each only once it has agreed with its reference implementation."""

import logging
from collections.abc import Callable
from importlib import import_module

import torch
from torch import Tensor

from tacitflow.ops.reference import reference_selected

log = logging.getLogger(__name__)

DEVICES = {"cuda"}
TRIALS = {"correlation": (24, 4), "census": (1, 3)}  # channels and radius

Kernel = Callable[[Tensor, Tensor, int], Tensor]

passed: dict[str, bool] = {}


def kernel(name: str, reference: Kernel, first: Tensor) -> Kernel | None:
    """The op of that name, if it may work on such a tensor."""
    if reference_selected() or first.device.type not in DEVICES or first.dtype == torch.float64:
        return None
    if name not in passed and not torch.compiler.is_compiling():
        passed[name] = _passes(name, reference, first.device)
    return getattr(torch.ops.tacitflow, name) if passed.get(name) else None


def _passes(name: str, reference: Kernel, device: torch.device) -> bool:
    channels, radius = TRIALS[name]
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(device.type, enabled=False):
        draws = torch.randn(2, 2, channels, 11, 19, generator=torch.Generator().manual_seed(0), device="cpu")
        first, second = images = [each.to(device).requires_grad_() for each in draws]

        def answers(operation: Kernel) -> list[Tensor]:
            inner = operation(first, second, radius)[..., radius:-radius, radius:-radius]
            return [inner, *torch.autograd.grad(inner.square().sum(), images)]

        try:
            import_module(f"{__name__}.{name}")
            torch.testing.assert_close(
                answers(getattr(torch.ops.tacitflow, name)), answers(reference), rtol=1e-3, atol=1e-4
            )
        except Exception as error:  # Triton may be absent, or fail to build for this GPU in many ways
            log.warning("The Triton kernel for %s is not used: %s", name, str(error).strip().partition("\n")[0])
            return False
    return True
