"""Kernels in Triton. A process uses each only once it has agreed with its reference implementation."""

import logging
import sys
from collections.abc import Callable
from importlib import import_module

import torch
from torch import Tensor

from tacitflow.ops.reference import reference_selected

log = logging.getLogger(__name__)

DEVICES = {"cuda"}
# The channels of the images that get a gradient, and the last argument.
TRIALS: dict[str, tuple[tuple[int, ...], Callable[[torch.device], object]]] = {
    "correlation": ((24, 24), lambda _: 4),
    "census": ((1, 1), lambda _: 3),
    "probe": ((16, 16), lambda device: torch.linspace(-1, 20, 2508, device=device).view(2, 2, 3, 11, 19)),
    "sweeps": ((3, 2, 2), lambda _: (1.0, 0.2, 0.1)),
}

Kernel = Callable[..., Tensor]

passed: dict[str, bool] = {}


def kernel(name: str, reference: Kernel, first: Tensor) -> Kernel | None:
    """The kernel of that name, if it may work on such a tensor."""
    if reference_selected() or first.device.type not in DEVICES or first.dtype == torch.float64:
        return None
    if name not in passed and not torch.compiler.is_compiling():
        passed[name] = _passes(name, reference, first.device)
    return _imported(name) if passed.get(name) else None


def _imported(name: str) -> Kernel:
    return getattr(sys.modules[f"{__name__}.{name}"], name)


def _passes(name: str, reference: Kernel, device: torch.device) -> bool:
    (channels, last), generator = TRIALS[name], torch.Generator().manual_seed(0)
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(device.type, enabled=False):
        draws = (torch.randn(2, each, 11, 19, generator=generator, device="cpu") for each in channels)
        images = [each.to(device).requires_grad_() for each in draws]

        def answers(operation: Kernel) -> list[Tensor]:
            inner = operation(*images, last(device))[..., 3:-3, 3:-3]
            return [inner, *torch.autograd.grad(inner.square().sum(), images)]

        try:
            import_module(f"{__name__}.{name}")
            for ours, theirs in zip(answers(_imported(name)), answers(reference), strict=True):
                torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4 * float(theirs.detach().abs().max()))
        except Exception as error:  # Triton may be absent, or fail to build for this GPU in many ways
            log.warning("The Triton kernel for %s is not used: %s", name, str(error).strip().partition("\n")[0])
            return False
    return True
