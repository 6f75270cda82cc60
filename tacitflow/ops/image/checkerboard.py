"""Two views of an image that share its content but not its noise, as in Noise2Self (Batson and Royer, 2019).

Flow that is estimated from one half and scored on the other gains nothing by following the noise.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def checkerboard_split(image: Tensor, box: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """From the white and from the black squares of a checkerboard on the last two axes, filled in from neighbours.

    For N x C x H x W uncropped frames, `box` is that of a loss's context. The board then lies as it does on the crop,
    and each frame ends where its padding begins.
    """
    height, width = image.shape[-2:]
    rows, columns = torch.arange(height, device=image.device)[:, None], torch.arange(width, device=image.device)
    padded = F.pad(image, [1] * 4, mode="reflect" if min(height, width) > 1 else "replicate")
    above, below = padded[..., :-2, 1:-1], padded[..., 2:, 1:-1]
    left, right = padded[..., 1:-1, :-2], padded[..., 1:-1, 2:]
    if box is not None:
        x, y, own_width, own_height = box[..., None, None, None].unbind(1)
        below, right = below.where(rows != own_height - 1, above), right.where(columns != own_width - 1, left)
        rows, columns = rows - y, columns - x
    white, around = (rows + columns) % 2 == 0, (above + below + left + right) / 4
    return torch.where(white, image, around), torch.where(white, around, image)
