"""UnSAMFlow's key objects: cut out of one step's frames, and pasted, in motion, into later ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tacitflow.augment.views import View
from tacitflow.ops.image.warp import pixel_grid, sample

SPEEDS = (0.8, 1.5)  # times an object's own


class KeyObject(NamedTuple):
    """Arrays, so that it crosses between ranks as plain data."""

    pixels: np.ndarray  # 4 x h x w uint8: the colours of its box, and its mask
    place: np.ndarray  # the box's left and top, and the mean u and v


@dataclass
class ObjectCache:
    """The latest objects of the global batches, oldest first. It is the same on every rank."""

    entries: list[KeyObject] = field(default_factory=list)

    def add(self, found: Iterable[KeyObject], size: int) -> None:
        self.entries = [*self.entries, *found][-size:]

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{number}/{name}": torch.from_numpy(part)
            for number, entry in enumerate(self.entries)
            for name, part in entry._asdict().items()
        }

    @classmethod
    def of(cls, tensors: dict[str, Tensor]) -> "ObjectCache":
        numbers = range(len(tensors) // len(KeyObject._fields))
        return cls([KeyObject(*(tensors[f"{n}/{name}"].numpy() for name in KeyObject._fields)) for n in numbers])


def cut_out(frame: Tensor, flow: Tensor, mask: Tensor) -> KeyObject:
    """From 3, 2 and 1 x H x W."""
    rows, columns = (mask[0].any(axis).nonzero()[[0, -1], 0].tolist() for axis in (1, 0))
    box = torch.cat([frame * mask, mask])[:, rows[0] : rows[1] + 1, columns[0] : columns[1] + 1]
    place = np.array([columns[0], rows[0], *flow[:, mask[0]].mean(1).tolist()], np.float32)
    return KeyObject((255 * box.clamp(0, 1)).round().byte().cpu().numpy(), place)


def paste_objects(view: View, entries: Sequence[KeyObject], count: int, rngs: Sequence[np.random.Generator]) -> View:
    """`count` objects over each sample. What they now hide keeps its flow, and stays visible."""
    grid, width = pixel_grid(view.flow), view.flow.shape[-1]
    for _ in range(count):
        sprites, motions = [], []
        for rng in rngs:
            pixels, (left, top, u, v) = entries[int(rng.integers(len(entries)))]
            motion = np.array([u, v]) * rng.uniform(*SPEEDS) * rng.choice([-1, 1])
            if rng.random() < 0.5:
                pixels, left, motion = pixels[..., ::-1], width - left - pixels.shape[2], motion * (-1, 1)
            corners = grid.new_tensor(np.array([0 * motion, motion]) + np.array([left, top]))[..., None, None]
            sprites.append(sample(grid.new_tensor(pixels / 255).expand(2, -1, -1, -1), grid - corners, "zeros"))
            motions.append(motion)
        colours, opacity = torch.stack(sprites).split((3, 1), dim=2)  # N x 2 x C x H x W; the colours are 0 outside
        covered, segments = opacity[:, :, 0] > 0.5, view.segments
        if segments is not None:
            segments = torch.where(covered, segments.amax(dim=(1, 2, 3), keepdim=True) + 1, segments)
        view = View(
            view.first * (1 - opacity[:, 0]) + colours[:, 0],
            view.second * (1 - opacity[:, 1]) + colours[:, 1],
            torch.where(covered[:, :1], grid.new_tensor(np.array(motions))[..., None, None], view.flow),
            torch.where(covered[:, :1], 1.0, view.visible),
            segments,
        )
    return view
