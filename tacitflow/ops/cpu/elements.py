"""The Python side of elements.c. Nothing here has a gradient."""

from torch import Tensor

from tacitflow.ops.cpu.build import evenly_pitched, new_floats, new_image, run


def squash(values: Tensor) -> Tensor:
    out = new_floats(*values.shape)
    run("squash", values.contiguous(), out, out.numel())
    return out


def saturate(image: Tensor, bound: float) -> Tensor:
    image, channels = evenly_pitched(image), image.shape[1]
    out = new_image(image, channels)
    run("saturate", image, out, out.numel() // channels, channels, image.stride(3), float(bound))
    return out


def interleave(rgb: Tensor) -> Tensor:
    """From contiguous N x 3 x H x W to channels last."""
    out = new_image(rgb, 3)
    run("interleave", rgb, out, len(rgb), *rgb.shape[2:])
    return out
