"""Which kernels a device gets."""

import torch

from tacitflow.ops import gpu
from tacitflow.ops.cpu.build import ask, library
from tacitflow.ops.cpu.prebuilt import Prebuilt
from tacitflow.ops.distances.census import plain_census
from tacitflow.ops.matching.candidates import plain_probe
from tacitflow.ops.matching.correlation import plain_correlation
from tacitflow.ops.variational.relax import plain_sweeps

REFERENCES: dict[str, gpu.Kernel] = {
    "correlation": plain_correlation,
    "census": plain_census,
    "probe": plain_probe,
    "sweeps": plain_sweeps,
}


def prepare_kernels(device: torch.device) -> str:
    """Build and check them now, outside any step, and say what came of it."""
    if device.type in gpu.DEVICES:
        like = torch.zeros(1, device=device)
        if names := [name for name, reference in REFERENCES.items() if gpu.kernel(name, reference, like)]:
            return f"Triton kernels for {', '.join(names)}"
    elif device.type == "cpu":
        if isinstance(found := library(), str):
            return f"torch's operations, without the C kernels ({found})"
        if isinstance(found, Prebuilt):
            return f"C kernels, prebuilt for {found.target}"
        return "C kernels" if ask("has_threads") else "C kernels, on one thread (the compiler has no OpenMP that fits)"
    return "torch's operations"
