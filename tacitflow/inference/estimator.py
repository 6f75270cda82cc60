"""A network as a function from two frames to their flow."""

import os
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor, nn

from tacitflow import storage
from tacitflow.footage.no_data import filled
from tacitflow.footage.search.keywords import AnyFootage, open_clip
from tacitflow.formats.frames import Size, resize_frame, to_array, to_tensor
from tacitflow.inference.alignment import Aligning
from tacitflow.inference.motion.batches import (
    as_pair,
    check_batches,
    is_batch,
    on_tensors,
    refusing_bytes,
    stacked,
    unit_range,
)
from tacitflow.inference.motion.following import displacements, frames_to_follow
from tacitflow.inference.motion.pairs import Asked, Motion, mapped, motion_of
from tacitflow.inference.motion.tracking import Tracks, check_points, tracked
from tacitflow.inference.no_data import around_no_data
from tacitflow.losses.occlusion import stays_in_view
from tacitflow.models.network import PRESETS, AdjustableNetwork, Flows
from tacitflow.models.weights import BUILT_IN, Weights, is_built_in, read_weights
from tacitflow.ops import cpu
from tacitflow.ops.control import known
from tacitflow.ops.image.segments import resize_ids
from tacitflow.ops.image.warp import resize_flow
from tacitflow.segments.choice import Remembering
from tacitflow.segments.masks import numbered
from tacitflow.utils.allocator import keep_some_freed_memory
from tacitflow.utils.devices import pick_device
from tacitflow.utils.errors import InputError, suggest

MOST_COPIED = 1 << 24  # numbers in a frame

Estimate = Callable[[np.ndarray, np.ndarray], np.ndarray]


class FlowModule(nn.Module):
    """N x 3 x H x W RGB frames in [0, 1] (or N x 1 x H x W grey) to N x 2 x H x W flow, for use in other networks."""

    def __init__(self, network: nn.Module, size: Size | None, needs_segments: bool = False) -> None:
        super().__init__()
        self.network, self.size, self.needs_segments = network, size, needs_segments

    def forward(
        self,
        first: Tensor,
        second: Tensor,
        segments: Tensor | None = None,
        *,
        backward: bool = False,
        occlusion: bool = False,
    ) -> Any:
        """The flow or, if more is asked for, the named tuple. Both flows have gradients, and the occlusion has none."""
        if first.ndim != 4 or first.shape != second.shape or first.shape[1] not in (1, 3):
            raise InputError(
                f"Frames must be N x 3 x H x W and alike, not {list(first.shape)} and {list(second.shape)}."
            )
        weight = next(self.network.parameters(), first.new_zeros(0, dtype=torch.float32))
        if first.device != weight.device or second.device != weight.device:
            raise InputError(
                f"The frames are on {first.device} and {second.device}, but the model is on {weight.device}."
            )
        frames = [unit_range(frame, weight.dtype).expand(-1, 3, -1, -1) for frame in (first, second)]
        motion = self.motion(frames, segments, Asked(backward, occlusion))
        motion = motion if torch.compiler.is_exporting() else refusing_bytes(motion, frames)
        motion = mapped(Tensor.double, motion) if first.dtype == torch.float64 else motion
        return motion if backward or occlusion else motion.flow

    def motion(self, frames: Sequence[Tensor], segments: Tensor | None, asked: Asked) -> Motion[Tensor]:
        """Of two batches that are as the network takes them, except for their size. It does not say what is valid."""
        size = (frames[0].shape[2], frames[0].shape[3])
        flow, *others = self.fields(self.resized(frames), segments, size, asked.both_ways, asked.uncertainty)
        return Motion(
            flow,
            others[0] if asked.backward else None,
            1 - stays_in_view(flow, others[0])[:, 0] if asked.occlusion else None,
            others[-1][:, 0] if asked.uncertainty else None,
        )

    def flow(self, frames: Sequence[Tensor], segments: Tensor | None = None) -> Tensor:
        return self.motion(frames, segments, Asked()).flow

    def fields(
        self, inputs: Sequence[Tensor], segments: Tensor | None, size: Size, both_ways: bool, uncertainty: bool
    ) -> list[Tensor]:
        """At `size`: the forward flow, and then the backward one and the uncertainty if they are asked for."""
        flows = self.flows(inputs, segments, both_ways, uncertainty)
        results = [resize_flow(way[0], size) for way in flows[: 1 + both_ways]]
        if uncertainty:
            if not flows.uncertainty:
                raise InputError(
                    "This model gives no uncertainty; the built-in one does, as do those with model.uncertainty."
                )
            results.append(resize_flow(flows.uncertainty[0].expand(-1, 2, -1, -1), size).mean(1, keepdim=True))
        return results

    def resized(self, frames: Sequence[Tensor]) -> Sequence[Tensor]:
        if not self.size or (known(*frames[0].shape) and self.size == frames[0].shape[2:]):
            return frames
        return [F.interpolate(frame, self.size, mode="bilinear") for frame in frames]

    def flows(
        self, frames: Sequence[Tensor], segments: Tensor | None, both_ways: bool = False, uncertainty: bool = False
    ) -> Flows:
        if isinstance(self.network, AdjustableNetwork):
            return self.network(*frames, both_ways=both_ways, uncertainty=uncertainty)
        if not self.needs_segments:
            return self.network(*frames, both_ways=both_ways)
        if segments is None or segments.ndim != 4 or segments.shape[:2] != (len(frames[0]), 2):
            raise InputError("This model needs segments: give the module the two frames' ids, N x 2 x H x W, as well.")
        size = (frames[0].shape[2], frames[0].shape[3])
        return self.network(*frames, both_ways=both_ways, segments=resize_ids(segments, size))


class FlowEstimator:
    """Call it with two frames or two batches, to get their flow in pixels. `docs/python.md` describes it."""

    run_folder: str | None = None  # that its weights are from
    labelled_sets: tuple[str, ...] = ()  # those whose ground truth its weights were trained on

    def __init__(
        self, network: nn.Module, device: torch.device, size: Size | None = None, segmenter: str | None = None
    ) -> None:
        self.module = FlowModule(network, size, needs_segments=segmenter is not None).train(network.training)
        self._device, self._segments = device, Remembering(segmenter, device) if segmenter else None
        self._given: Sequence[np.ndarray] = ()
        aligns = isinstance(network, AdjustableNetwork) and network.wants_alignment
        self._whole = FlowModule(Aligning(network), size) if aligns else self.module  # with the steps around it

    def __call__(
        self,
        first: Any,
        second: Any,
        segments: Sequence[np.ndarray] | None = None,
        *,
        backward: bool = False,
        occlusion: bool = False,
        uncertainty: bool = False,
        valid: bool = False,
    ) -> Any:
        """The flow or, if more is asked for, a named tuple of `flow` and those four."""
        asked = Asked(backward, occlusion, uncertainty, valid)
        if torch.is_tensor(first) and torch.is_tensor(second):
            motion: Motion[Any] = on_tensors(partial(self._of_tensors, segments, asked), first, second)
        else:
            motion = self._of_arrays(np.asanyarray(first), np.asanyarray(second), segments, asked)
        return motion if any(asked) else motion.flow

    def sequence(
        self,
        footage: AnyFootage,
        *,
        reference: int | None = None,
        backward: bool = False,
        occlusion: bool = False,
        uncertainty: bool = False,
        valid: bool = False,
        **flags: Any,
    ) -> Iterator[Any]:
        """What a call gives, for each pair of one clip; or each frame's displacement from the frame `reference`."""
        asked, (clip, stride) = Asked(backward, occlusion, uncertainty, valid), open_clip(footage, flags)
        if reference is None:
            motions = (between(self, *pair, asked) for pair in clip.pairs(clip.starts(stride), stride))
        elif backward or uncertainty:
            raise InputError("A displacement from a reference frame has no backward flow and no uncertainty.")
        else:
            places = frames_to_follow(clip, reference, stride)
            motions = (motion for _, motion in displacements(partial(between, self), clip, places, reference, asked))
        return (motion if any(asked) else motion.flow for motion in motions)

    def track(self, footage: AnyFootage, points: ArrayLike, starts: ArrayLike = 0, **flags: Any) -> Iterator[Tracks]:
        """For each frame, where N x 2 points (x, y) are and whether they show. Each begins at its frame in `starts`."""
        (clip, stride), points, starts = open_clip(footage, flags), np.asarray(points, float), np.asarray(starts, float)
        if stride != 1 or points.ndim != 2 or points.shape[1] != 2 or starts.shape not in ((), (len(points),)):
            raise InputError("Tracking takes N x 2 points, one start or N of them, and no stride.")
        check_points(clip, points, starts := np.broadcast_to(starts, len(points)))
        return (tracks for _, tracks in tracked(partial(between, self), clip, points, starts))

    def _of_arrays(self, first: np.ndarray, second: np.ndarray, segments: Any, asked: Asked) -> Motion[np.ndarray]:
        if is_batch(first) or is_batch(second):
            check_batches(first, second)
            if segments is not None and [len(each) for each in segments] != [len(first)] * 2:
                raise InputError("The segments of a batch must be two N x H x W arrays.")
            own = [None] * len(first) if segments is None else zip(*segments, strict=True)
            return stacked([self._of_arrays(*each, asked) for each in zip(first, second, own, strict=True)])
        frames, ids = as_pair(first, second), [] if segments is None else list(map(np.asarray, segments))
        if ids and [(each.shape, each.dtype.kind in "iub") for each in ids] != [(frames[0].shape[:2], True)] * 2:
            raise InputError("The segments must be two H x W arrays of whole numbers, of the frames' size.")
        return between(for_pair(self, frames, ids), *frames, asked)

    @torch.no_grad()
    def _of_tensors(self, segments: Any, asked: Asked, first: Tensor, second: Tensor) -> Motion[Tensor]:
        """The whole batch at once. Segments, validity and pixels with no data need the host, and go pair by pair."""
        if self._segments or asked.valid or first.isnan().any() or second.isnan().any():
            arrays = [frames.movedim(1, -1).cpu().numpy() for frames in (first, second)]
            ids = segments and [np.asarray(each).reshape(arrays[0].shape[:3]) for each in segments]
            motion = mapped(torch.from_numpy, self._of_arrays(arrays[0], arrays[1], ids, asked))
            return mapped(lambda field: field if field.ndim == 3 else field.movedim(-1, 1), motion)
        return self._whole.motion([frames.to(self._device) for frames in (first, second)], None, asked)

    @torch.no_grad()
    def _flows(
        self, first: np.ndarray, second: np.ndarray, both_ways: bool, uncertainty: bool = False
    ) -> list[np.ndarray]:
        own_size, size, segments = first.shape[:2], self.module.size or first.shape[:2], None
        ours = isinstance(self.module.network, AdjustableNetwork)
        by_kernels = ours and cpu.takes(torch.empty(1, device=self._device))
        inputs = [_as_input(resize_frame(frame, size), by_kernels).to(self._device) for frame in (first, second)]
        if self._segments:
            ids = [numbered(each) for each in self._given]
            segments = torch.from_numpy(np.stack(ids))[None].long().to(self._device)
        return [to_array(each[0]) for each in self._whole.fields(inputs, segments, own_size, both_ways, uncertainty)]


def _as_input(frame: np.ndarray, as_it_lies: bool) -> Tensor:
    """Torch's operations read planes faster, but a large frame is not worth a copy."""
    if (as_it_lies or frame.size > MOST_COPIED) and frame.flags.carray:
        return torch.from_numpy(frame)[None].permute(0, 3, 1, 2)
    return to_tensor(frame)[None]


def estimator_of(weights: Weights, device: torch.device, segmenter: str | None = None) -> FlowEstimator:
    if device.type == "cpu":
        keep_some_freed_memory()
    segmenter = segmenter or weights.segmenter if weights.config.needs_segments else None
    estimator = FlowEstimator(weights.build().to(device).eval(), device, weights.test_shape, segmenter)
    estimator.labelled_sets = weights.labelled_sets
    return estimator


def needs_segments(estimate: Estimate) -> bool:
    return isinstance(estimate, FlowEstimator) and estimate.module.needs_segments


def for_pair(estimate: Estimate, frames: Sequence[np.ndarray], ids: Sequence[np.ndarray] = ()) -> Estimate:
    """If it needs segments: a copy that keeps to `ids`, or to those of these frames, however they are changed."""
    if not (isinstance(estimate, FlowEstimator) and estimate._segments):
        return estimate
    bound = copy(estimate)
    bound._given = ids or estimate._given or [estimate._segments(filled(frame)) for frame in frames]
    return bound


def between(estimate: Estimate, first: np.ndarray, second: np.ndarray, asked: Asked) -> Motion[np.ndarray]:
    """As `one_way`, with all that is asked for."""
    return motion_of(first, second, _fields(estimate, first, second, asked.both_ways, asked.uncertainty), asked)


def one_way(estimate: Estimate, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For frames that are H x W x 3 float32 already. Those of a clip may lie outside [0, 1], or be NaN."""
    return _fields(estimate, first, second, both=False)[0]


def both_ways(estimate: Estimate, first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """As `one_way`, with the backward flow too. A network shares work between the two."""
    return _fields(estimate, first, second, both=True)


def _fields(
    estimate: Estimate, first: np.ndarray, second: np.ndarray, both: bool, uncertainty: bool = False
) -> list[np.ndarray]:
    def each_way(one: np.ndarray, two: np.ndarray) -> list[np.ndarray]:
        return [estimate(one, two), estimate(two, one)] if both else [estimate(one, two)]

    if isinstance(bound := for_pair(estimate, (first, second)), FlowEstimator):
        return around_no_data(partial(bound._flows, both_ways=both, uncertainty=uncertainty), first, second, both)
    return around_no_data(each_way, first, second, both)


def load(
    weights: str | os.PathLike[str] | None = None,
    *,
    size: Size | Literal["native"] | None = None,
    device: str | torch.device | None = None,
    segmenter: str | None = None,
    preset: str = "default",
) -> FlowEstimator:
    """Open a weights file, a RAFT or UnSAMFlow checkpoint, or a run folder (its best weights), by path or URL.

    With no weights, the built-in model. The network runs at `size` (height, width), or at the frames' own size for
    "native". The default is the size that the weights were validated at, if they name one, or else the frames' own.
    A model that needs segments makes them with `segmenter`, or with the kind that it was trained with.
    A `preset` of "fast" or "best" trades a `tacit` network's time against its error.
    """
    if preset not in PRESETS:
        raise InputError(f"There is no preset '{preset}'; {suggest(str(preset), PRESETS)}")
    if size is not None and size != "native" and not (len(size) == 2 and min(size) > 0):
        raise InputError(f"The size must be (height, width) or 'native', not {size}.")
    url = BUILT_IN if weights is None else os.fspath(weights)
    chosen, opened = pick_device(device), read_weights(url)
    shape = None if size == "native" else (size[0], size[1]) if size else opened.test_shape
    estimator = estimator_of(replace(opened, test_shape=shape), chosen, segmenter)
    if not is_built_in(url) and not storage.is_file(url):
        estimator.run_folder = storage.absolute(url)
    if isinstance(estimator.module.network, AdjustableNetwork):
        estimator.module.network.use_preset(preset)
    elif preset != "default":
        raise InputError(f"Presets are for tacit models, but {opened.source} is a {opened.config.type}; set its size.")
    return estimator
