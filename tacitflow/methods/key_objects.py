"""UnSAMFlow (Yuan et al., CVPR 2024): objects are cut out of one step's frames, and pasted, in motion, into later ones.

They hide pixels whose flow the first pass has seen, so the self-teaching pass learns flow under realistic occlusion.
"""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from tacitflow.augment.views import View
from tacitflow.config.schema import MethodConfig, Need
from tacitflow.datasets.loading.batches import Batch, Sample
from tacitflow.formats.frames import Size
from tacitflow.methods.method import Student, register_method
from tacitflow.methods.step import Step, Terms
from tacitflow.methods.transforms import Occluder
from tacitflow.ops.image.warp import pixel_grid, sample

SMALLEST_OBJECT = 0.005  # of the frame
SPEEDS = (0.8, 1.5)  # times an object's own


class KeyObjectsConfig(MethodConfig):
    paste: bool = False
    count: Annotated[int, Field(ge=0, le=100)] = 3  # into each sample
    cache_size: Annotated[int, Field(ge=1, le=10_000)] = 100

    always: ClassVar = True


class KeyObject(NamedTuple):
    """Arrays, so that it crosses between ranks as plain data."""

    pixels: np.ndarray  # 4 x h x w uint8: the colours of its box, and its mask
    place: np.ndarray  # the box's left and top, and the mean u and v


@register_method("key_objects", KeyObjectsConfig)
class KeyObjects(Occluder):
    config: KeyObjectsConfig
    cache: Sequence[KeyObject] = ()  # the latest objects of the global batches, oldest first

    channels = 1
    term = "objects"

    @property
    def active(self) -> bool:
        return self.config.paste and self.config.count > 0 and super().active

    @property
    def needs(self) -> set[Need]:
        return {"objects"}

    @property
    def count(self) -> int:
        """None are pasted until the cache is full."""
        return self.config.count if len(self.cache) >= self.config.cache_size else 0

    def debug_keys(self, frame_size: Size | None) -> dict[str, Any]:
        return {"cache_size": 1} if self.config.paste else {}

    def load(self, sample: Sample) -> np.ndarray:
        """The mask of one of frame 1's objects, or an empty one."""
        masks = [mask for mask in sample.object_masks() if mask.mean() >= SMALLEST_OBJECT]
        return (masks[sample.rng.integers(len(masks))] if masks else np.zeros(sample.size, bool))[None]

    def occlude(self, view: View, batch: Batch) -> View:
        return paste_objects(view, self.cache, self.count, batch.rngs("objects"))

    def terms(self, step: Step) -> Terms:
        """It has no term of its own: it finds the objects for later steps."""
        frames, masks = step.changed_appearance(step.pair, "appearance")[0], step.batch.extras[self.name] > 0
        samples = zip(frames, step.flow, masks, strict=True)
        step.share(self.name, [cut_out(frame, flow, mask) if mask.any() else None for frame, flow, mask in samples])
        step.counts["objects"] = step.flow.new_full([len(frames)], self.count)
        return {}

    def update(self, student: Student, shared: Sequence[KeyObject | None]) -> None:
        if found := [each for each in shared if each is not None]:
            self.cache = [*self.cache, *found][-self.config.cache_size :]

    def state(self) -> dict[str, Tensor]:
        return {
            f"{number}/{name}": torch.from_numpy(part)
            for number, entry in enumerate(self.cache)
            for name, part in entry._asdict().items()
        }

    def load_state(self, tensors: dict[str, Tensor]) -> None:
        numbers = range(len(tensors) // len(KeyObject._fields))
        self.cache = [KeyObject(*(tensors[f"{n}/{name}"].numpy() for name in KeyObject._fields)) for n in numbers]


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
