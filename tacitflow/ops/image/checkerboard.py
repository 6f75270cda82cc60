"""Two views of an image that share its content but not its noise, as in Noise2Self (Batson and Royer, 2019).

Flow that is estimated from one half and judged on the other gains nothing by following the noise.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def checkerboard_split(image: Tensor) -> tuple[Tensor, Tensor]:
    """From the white and from the black squares of a chessboard on the last two axes, filled in from neighbours."""
    rows, columns = (torch.arange(length, device=image.device) for length in image.shape[-2:])
    white = (rows[:, None] + columns) % 2 == 0
    padded = F.pad(image, [1] * 4, mode="reflect" if min(image.shape[-2:]) > 1 else "replicate")
    around = (padded[..., :-2, 1:-1] + padded[..., 2:, 1:-1] + padded[..., 1:-1, :-2] + padded[..., 1:-1, 2:]) / 4
    return torch.where(white, image, around), torch.where(white, around, image)
