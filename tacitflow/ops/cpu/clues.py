"""The Python side of clues.c. Nothing here has a gradient."""

import torch
from torch import Tensor

from tacitflow.ops.cpu.build import new_floats, new_image, run
from tacitflow.ops.cpu.image import described

CLUES = 23


def roughness(flow: Tensor) -> Tensor:
    batch, _, height, width = flow.shape
    out, lines = new_floats(batch, 4, height, width), new_floats(torch.get_num_threads(), 2, width + 8)
    run("roughness", flow.contiguous(), out, lines, batch, height, width)
    return out


def clues(*images: Tensor) -> Tensor:
    out = new_image(images[0], CLUES)
    run("clues", described(*images, out), len(out), *out.shape[2:])
    return out
