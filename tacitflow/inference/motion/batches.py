"""Frames as people hold them in Python: arrays and tensors, one or a batch, with their channels first or last."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tacitflow.formats.frames import MOST_CHANNELS, RANGE_SLACK, as_frames
from tacitflow.inference.motion.pairs import Motion, mapped
from tacitflow.utils.errors import InputError

FAR_OUTSIDE = 4.0  # another network's output may overshoot [0, 1], but not so far


def is_batch(frames: np.ndarray) -> bool:
    """N x H x W x C, or N x H x W."""
    return frames.ndim == 4 or (frames.ndim == 3 and frames.shape[2] > MOST_CHANNELS)


def check_batches(first: np.ndarray, second: np.ndarray) -> None:
    if first.shape[:3] != second.shape[:3] or not len(first):
        raise InputError(f"Two batches must be alike and not empty, but they are {first.shape} and {second.shape}.")
    if first.shape[-1] > MOST_CHANNELS and (first.ndim == 4 or len(first) <= MOST_CHANNELS):
        raise InputError(
            f"Arrays have their channels last, so {first.shape} is unclear; "
            "give H x W x C for a frame, and N x H x W x C for a batch, with C = 1 if it is grey."
        )


def as_pair(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `as_frames`. What a masked array hides has no data."""
    frames = as_frames(np.ma.filled(first, 0), np.ma.filled(second, 0))
    for frame, given in zip(frames, (first, second), strict=True):
        if np.ma.is_masked(given):
            frame[np.atleast_3d(np.ma.getmaskarray(given)).any(axis=-1)] = np.nan
    return frames


def stacked(motions: list[Motion[np.ndarray]]) -> Motion[np.ndarray]:
    fields: list[Any] = [None if own[0] is None else np.stack(own) for own in zip(*motions, strict=True)]
    return Motion(*fields)


def unit_range(frames: Tensor, dtype: torch.dtype) -> Tensor:
    if frames.dtype in (torch.uint8, torch.uint16):
        return (frames.float() / torch.iinfo(frames.dtype).max).to(dtype)
    if not frames.is_floating_point():
        raise InputError(f"Tensors of frames must hold uint8, uint16, or floats in [0, 1], not {frames.dtype}.")
    return frames.to(dtype)


def refusing_bytes(motion: Motion[Tensor], frames: Sequence[Tensor]) -> Motion[Tensor]:
    """Floats from 0 to 255 are refused. To raise an error, the host would wait for a GPU, so there all is NaN."""
    too_large = torch.stack([frame.detach().abs().amax() for frame in frames]).amax() > FAR_OUTSIDE
    if not too_large.is_cpu or torch.compiler.is_compiling():
        return mapped(lambda field: field.masked_fill(too_large, torch.nan), motion)
    if too_large:
        raise InputError("Float frames must lie in [0, 1]; divide 0 to 255 by 255.")
    return motion


def on_tensors(run: Callable[[Tensor, Tensor], Motion[Tensor]], first: Tensor, second: Tensor) -> Motion[Tensor]:
    """`run` takes N x 3 x H x W float32. The results have the frames' own layout and device."""
    shape = list(first.shape)
    last = len(shape) == 2 or (len(shape) > 2 and shape[-1] <= MOST_CHANNELS)
    if (
        first.shape != second.shape
        or len(shape) not in (2, 3, 4)
        or not first.numel()
        or not (last or shape[-3] <= MOST_CHANNELS)
    ):
        raise InputError(
            "Tensors must be alike, and C x H x W or N x C x H x W with 1 to 4 channels, "
            f"not {shape} and {list(second.shape)}."
        )

    def prepared(frames: Tensor) -> Tensor:
        frames = frames[None] if len(shape) == 2 else frames.movedim(-1, -3) if last else frames
        frames = unit_range(frames.detach().reshape(-1, *frames.shape[-3:]), torch.float32)
        if ((frames < -RANGE_SLACK) | (frames > 1 + RANGE_SLACK)).any():
            raise InputError(
                "Frames must hold 8-bit or 16-bit integers, or floats in [0, 1], but these tensors do not."
            )
        return frames[:, :3] if frames.shape[1] >= 3 else frames[:, :1].expand(-1, 3, -1, -1)

    def returned(field: Tensor) -> Tensor:
        field = field.movedim(1, -1) if last and field.ndim == 4 else field
        return (field if len(shape) == 4 else field[0]).to(first.device)

    return mapped(returned, run(prepared(first), prepared(second)))
