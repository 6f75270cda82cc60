"""Which kernels a device gets."""

import torch

from tacitflow.ops import gpu
from tacitflow.ops.cpu.build import library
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
        kernels = library()
        return f"torch's operations, without the C kernels ({kernels})" if isinstance(kernels, str) else "C kernels"
    return "torch's operations"
