"""Resizing by the mean over each new pixel's area."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from tacitflow.ops.constants import made_once


def area_resize(image: Tensor, size: Sequence[int]) -> Tensor:
    """N x C x H x W as `adaptive_avg_pool2d` gives it. On Apple's GPUs, that takes only sizes that divide."""
    (height, width), (rows, columns) = image.shape[2:], size
    if (height, width) == (rows, columns):
        return image
    if height % rows == width % columns == 0:
        return F.avg_pool2d(image, (height // rows, width // columns))
    places, shares = _windows(height, rows, image.dtype, image.device)
    image = (image.index_select(2, places).unflatten(2, shares.shape) * shares[..., None]).sum(2)
    places, shares = _windows(width, columns, image.dtype, image.device)
    return (image.index_select(3, places).unflatten(3, shares.shape) * shares).sum(3)


@made_once(64)
def _windows(old: int, new: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """For K places in each of the new pixels' windows: which old pixel lies there, and its K x `new` share."""
    numbers = torch.arange(new, device="cpu")
    starts, ends = numbers * old // new, -(-(numbers + 1) * old // new)
    places = starts + torch.arange(int((ends - starts).max()), device="cpu")[:, None]
    shares = (places < ends).double() / (ends - starts)
    return places.minimum(ends - 1).flatten().to(device), shares.to(dtype).to(device)
