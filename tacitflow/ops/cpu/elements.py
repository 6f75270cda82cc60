"""The Python side of elements.c. Nothing here has a gradient."""

from collections.abc import Sequence

from torch import Tensor

from tacitflow.ops.cpu.build import evenly_pitched, new_floats, new_image, run
from tacitflow.ops.cpu.image import described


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


def padded(margin: int, *images: Tensor) -> Tensor:
    (batch, _, height, width), channels = images[0].shape, sum(each.shape[1] for each in images)
    images = tuple(each.expand(batch, -1, height, width) for each in images)
    out = new_floats(batch, channels, height + 2 * margin, width + 2 * margin)
    run("padded", described(*images), out, len(images), channels, batch, height, width, margin)
    return out


def shuffle_pixels(image: Tensor, size: Sequence[int]) -> Tensor:
    """Of a planar image."""
    size = [min(wanted, 2 * side) for wanted, side in zip(size, image.shape[2:], strict=True)]
    out = new_floats(len(image), image.shape[1] // 4, *size)
    run("shuffle_pixels", described(image), out, len(image), *size)
    return out
