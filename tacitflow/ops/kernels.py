"""Which kernels a device gets."""

import torch

from tacitflow.ops import gpu
from tacitflow.ops.cpu.build import ask, library
from tacitflow.ops.cpu.prebuilt import Prebuilt
from tacitflow.ops.distances.census import census_distance
from tacitflow.ops.matching.correlation import correlation


def prepare_kernels(device: torch.device) -> str:
    """Build and check them now, outside any step, and say what came of it."""
    if device.type in gpu.DEVICES:
        image = torch.zeros(1, 1, 4, 4, device=device)
        correlation(image, image, 1)
        census_distance(image, image)
        if names := [name for name, passed in gpu.passed.items() if passed]:
            return f"Triton kernels for {' and '.join(names)}"
    elif device.type == "cpu":
        if isinstance(found := library(), str):
            return f"torch's operations, without the C kernels ({found})"
        if isinstance(found, Prebuilt):
            return f"C kernels, prebuilt for {found.target}"
        return "C kernels" if ask("has_threads") else "C kernels, on one thread (the compiler has no OpenMP that fits)"
    return "torch's operations"
