"""Learned features of each frame, at a quarter, an eighth and a sixteenth of its size."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tacitflow.ops.image.filters import local_mean
from tacitflow.ops.image.layout import corner
from tacitflow.ops.layers.convolution import Residual

WIDTHS = (32, 64, 96)
FAINT = 0.01  # of the frames' deviation; weaker texture is not raised to full strength


class Features(NamedTuple):
    quarter: Tensor
    eighth: Tensor
    sixteenth: Tensor


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        fine, middle, coarse = WIDTHS
        self.levels = nn.ModuleList(
            [
                nn.Sequential(nn.Conv2d(6, fine, 4, 2, 1), Residual(fine)),
                nn.Sequential(nn.Conv2d(fine, middle, 2, 2), Residual(middle), Residual(middle)),
                nn.Sequential(nn.Conv2d(middle, coarse, 2, 2), Residual(coarse), Residual(coarse)),
            ]
        )

    def forward(self, half: Tensor) -> Features:
        """From standardised frames at half their size. The levels have the sizes that `halve` gives."""
        height, width = half.shape[2:]
        below, right = (8 * ((side - 1) // 8 + 1) - side for side in (height, width))
        image, levels = _with_levelled(F.pad(half, (0, right, 0, below), mode="replicate")), []
        for layers in self.levels:
            image, height, width = layers(image), (height - 1) // 2 + 1, (width - 1) // 2 + 1
            levels.append(corner(image, (height, width)))
        return Features(*levels)


def _with_levelled(image: Tensor) -> Tensor:
    """The colours; two bands of detail at an even contrast, which show through fog and glare; and their strength."""
    grey = image.mean(1, keepdim=True)
    soft = local_mean(grey, 3)
    details = torch.cat([grey - soft, soft - local_mean(soft, 9)], dim=1)
    strengths = (local_mean(details.square(), 9) + FAINT**2).sqrt()
    channels = torch.cat([image, details / strengths, strengths[:, :1].log() / 2 + 1], dim=1)
    return channels.contiguous(memory_format=torch.channels_last)
