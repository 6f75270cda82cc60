"""A network as a function from two frames to their flow.

A pair of arrays takes one path: `between`, then `FlowEstimator.fields`, then `FlowModule.fields`, which runs the
network. A batch of tensors enters at the last of these, and stays on its device.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor, nn

from tacitflow import storage
from tacitflow.footage.neighbours import ALONE, PairContext, pairs_in_context
from tacitflow.footage.no_data import filled
from tacitflow.footage.search.keywords import AnyFootage, open_clip
from tacitflow.formats.frames import Size, resize_frame, to_array, to_tensor
from tacitflow.inference.alignment import Aligning
from tacitflow.inference.fusion import Fusing
from tacitflow.inference.motion.batches import on_arrays, on_tensors, refusing_bytes, unit_range
from tacitflow.inference.motion.following import displacements, frames_to_follow
from tacitflow.inference.motion.pairs import Asked, Motion, mapped, motion_of
from tacitflow.inference.motion.tracking import Tracks, check_points, tracked
from tacitflow.inference.no_data import around_no_data
from tacitflow.losses.occlusion import stays_in_view
from tacitflow.models.network import PRESETS, TWO_FRAMES, AdjustableNetwork, Inputs, Neighbours, run_network
from tacitflow.models.weights import BUILT_IN, Weights, is_built_in, read_weights
from tacitflow.ops import cpu
from tacitflow.ops.image.segments import resize_ids
from tacitflow.ops.image.warp import resize_flow
from tacitflow.ops.sizes import known
from tacitflow.segments.choice import Remembering
from tacitflow.segments.masks import numbered
from tacitflow.utils.allocator import keep_some_freed_memory
from tacitflow.utils.devices import pick_device
from tacitflow.utils.errors import InputError, suggest

MOST_COPIED = 1 << 24  # numbers in a frame
FLOW_ONLY = Asked()

Estimate = Callable[[np.ndarray, np.ndarray], np.ndarray]


class FlowModule(nn.Module):
    """N x 3 x H x W RGB frames in [0, 1] (or N x 1 x H x W grey) to N x 2 x H x W flow, for use in other networks."""

    def __init__(self, network: nn.Module, size: Size | None, inputs: Inputs = TWO_FRAMES) -> None:
        super().__init__()
        self.network, self.size, self.inputs = network, size, inputs

    @property
    def needs_segments(self) -> bool:
        return self.inputs.needs_segments

    def forward(
        self,
        first: Tensor,
        second: Tensor,
        segments: Tensor | None = None,
        *,
        earlier: Sequence[Tensor] = (),
        later: Sequence[Tensor] = (),
        backward: bool = False,
        occlusion: bool = False,
    ) -> Any:
        """The flow or, if more is asked for, the named tuple. Both flows have gradients, and the occlusion has none."""
        weight = next(self.network.parameters(), first.new_zeros(0, dtype=torch.float32))
        for other in (second, *earlier, *later):
            if first.ndim != 4 or first.shape != other.shape or first.shape[1] not in (1, 3):
                raise InputError(
                    f"Frames must be N x 3 x H x W and alike, not {list(first.shape)} and {list(other.shape)}."
                )
            if first.device != weight.device or other.device != weight.device:
                raise InputError(
                    f"The frames are on {first.device} and {other.device}, but the model is on {weight.device}."
                )
        if self.needs_segments and (segments is None or segments.ndim != 4 or segments.shape[:2] != (len(first), 2)):
            raise InputError("This model needs segments: give the module the two frames' ids, N x 2 x H x W, as well.")
        frames = [unit_range(each, weight.dtype).expand(-1, 3, -1, -1) for each in (first, second, *earlier, *later)]
        motion = self.motion(frames, len(earlier), Asked(backward, occlusion), segments)
        motion = motion if torch.compiler.is_exporting() else refusing_bytes(motion, frames)
        motion = mapped(Tensor.double, motion) if first.dtype == torch.float64 else motion
        return motion if backward or occlusion else motion.flow

    def motion(
        self, frames: Sequence[Tensor], earlier: int, asked: Asked, segments: Tensor | None = None
    ) -> Motion[Tensor]:
        """As `fields`, at the frames' own size. It does not say what is valid."""
        flow, *others = self.fields(frames, earlier, asked, segments, (frames[0].shape[2], frames[0].shape[3]))
        return Motion(
            flow,
            others[0] if asked.backward else None,
            1 - stays_in_view(flow, others[0])[:, 0] if asked.occlusion else None,
            others[-1][:, 0] if asked.uncertainty else None,
        )

    def fields(
        self, frames: Sequence[Tensor], earlier: int, asked: Asked, segments: Tensor | None, size: Size
    ) -> list[Tensor]:
        """At `size`: the forward flow, and then the backward one and the uncertainty if they are needed.

        The frames are N x 3 x H x W each: the pair, then so many `earlier` ones, and then the later ones.
        """
        if self.size and not (known(*frames[0].shape) and self.size == frames[0].shape[2:]):
            frames = [F.interpolate(frame, self.size, mode="bilinear") for frame in frames]
        pair, others, count = frames[:2], frames[2:], self.inputs.earlier_frames
        neighbours = Neighbours.of(pair, count, others[:earlier], others[earlier:]) if count else None
        segments = None if segments is None else resize_ids(segments, (pair[0].shape[2], pair[0].shape[3]))
        spared = {"uncertainty": asked.uncertainty} if isinstance(self.network, AdjustableNetwork) else {}
        flows = run_network(self.network, self.inputs, pair, segments, asked.both_ways, neighbours, **spared)
        results = [resize_flow(way[0], size) for way in (flows.forward, flows.backward)[: 1 + asked.both_ways]]
        if asked.uncertainty:
            if not flows.uncertainty:
                raise InputError(
                    "This model gives no uncertainty; the built-in one does, as do those that have learnt one."
                )
            results.append(resize_flow(flows.uncertainty[0].expand(-1, 2, -1, -1), size).mean(1, keepdim=True))
        return results


class FlowEstimator:
    """Call it with two frames or two batches, to get their flow in pixels. `docs/python.md` describes it."""

    run_folder: str | None = None  # that its weights are from
    labelled_sets: tuple[str, ...] = ()  # those whose ground truth its weights were trained on
    fusion: str | None = None

    def __init__(
        self,
        network: nn.Module,
        device: torch.device,
        size: Size | None = None,
        segmenter: str | None = None,
        inputs: Inputs = TWO_FRAMES,
    ) -> None:
        self.module, self.inputs = FlowModule(network, size, inputs).train(network.training), inputs
        self._device, self._segmenter = device, Remembering(segmenter, device) if segmenter else None
        aligns = isinstance(network, AdjustableNetwork) and network.wants_alignment
        self._whole = FlowModule(Aligning(network), size) if aligns else self.module  # with the steps around it

    def use_fusion(self, kind: str) -> None:
        """From now on it wants the frame before a pair. `module` stays the plain network."""
        fusing = Fusing(self._whole.network, self._whole.inputs, kind)
        self._whole, self.inputs, self.fusion = FlowModule(fusing, self.module.size, fusing.inputs), fusing.inputs, kind

    def __call__(
        self,
        first: Any,
        second: Any,
        segments: Sequence[np.ndarray] | None = None,
        *,
        earlier: Sequence[Any] = (),
        later: Sequence[Any] = (),
        backward: bool = False,
        occlusion: bool = False,
        uncertainty: bool = False,
        valid: bool = False,
    ) -> Any:
        """The flow or, if more is asked for, a named tuple of `flow` and those four."""
        asked, frames = Asked(backward, occlusion, uncertainty, valid), [first, second, *earlier, *later]
        by_pair = partial(on_arrays, partial(between, self), asked, segments, len(earlier))

        @torch.no_grad()
        def at_once(batches: Sequence[Tensor]) -> Motion[Tensor]:
            return self._whole.motion([batch.to(self._device) for batch in batches], len(earlier), asked)

        if all(map(torch.is_tensor, frames)):  # segments and validity need the host
            motion: Motion[Any] = on_tensors(None if self._segmenter or valid else at_once, by_pair, frames)
        else:
            motion = by_pair(frames)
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
        count = self.inputs.earlier_frames
        if reference is None:
            pairs = pairs_in_context(clip, clip.starts(stride), stride, count, count * asked.both_ways)
            motions = (between(self, *pair, asked, context) for pair, context in pairs)
        elif backward or uncertainty:
            raise InputError("A displacement from a reference frame has no backward flow and no uncertainty.")
        else:
            places = frames_to_follow(clip, reference, stride)
            motions = (each for _, each in displacements(partial(between, self), clip, places, reference, asked, count))
        return (motion if any(asked) else motion.flow for motion in motions)

    def track(self, footage: AnyFootage, points: ArrayLike, starts: ArrayLike = 0, **flags: Any) -> Iterator[Tracks]:
        """For each frame, where N x 2 points (x, y) are and whether they show. Each begins at its frame in `starts`."""
        (clip, stride), points, starts = open_clip(footage, flags), np.asarray(points, float), np.asarray(starts, float)
        if stride != 1 or points.ndim != 2 or points.shape[1] != 2 or starts.shape not in ((), (len(points),)):
            raise InputError("Tracking takes N x 2 points, one start or N of them, and no stride.")
        check_points(clip, points, starts := np.broadcast_to(starts, len(points)))
        return (each for _, each in tracked(partial(between, self), clip, points, starts, self.inputs.earlier_frames))

    def segmented(self, first: np.ndarray, second: np.ndarray, context: PairContext) -> PairContext:
        """With segments if the model needs them, and only then. They are made unless they are given."""
        if not self._segmenter:
            return context._replace(segments=())
        return context._replace(
            segments=context.segments or [self._segmenter(filled(each)) for each in (first, second)]
        )

    def fields(self, first: np.ndarray, second: np.ndarray, asked: Asked, context: PairContext) -> list[np.ndarray]:
        """As `FlowModule.fields`, for one pair of H x W x 3 float32 frames, which are NaN where they have no data."""
        count, (earlier, later, ids) = self.inputs.earlier_frames, self.segmented(first, second, context)
        context = PairContext(earlier[:count], later[:count], list(map(numbered, ids))).changed(filled)
        return around_no_data(partial(self._flows, asked=asked, context=context), first, second, asked.both_ways)

    @torch.no_grad()
    def _flows(self, first: np.ndarray, second: np.ndarray, asked: Asked, context: PairContext) -> list[np.ndarray]:
        """Of frames with data everywhere. They are resized on the host, as they were in training."""
        size, (earlier, later, ids) = self.module.size or first.shape[:2], context
        frames = [self._uploaded(resize_frame(frame, size)) for frame in (first, second, *earlier, *later)]
        segments = torch.from_numpy(np.stack(ids))[None].long().to(self._device) if ids else None
        return [
            to_array(each[0]) for each in self._whole.fields(frames, len(earlier), asked, segments, first.shape[:2])
        ]

    def _uploaded(self, frame: np.ndarray) -> Tensor:
        """Torch's operations read planes faster, but our kernels do not, and a large frame is not worth a copy."""
        ours = isinstance(self.module.network, AdjustableNetwork) and cpu.takes(torch.empty(1, device=self._device))
        if (ours or frame.size > MOST_COPIED) and frame.flags.carray:
            return torch.from_numpy(frame)[None].permute(0, 3, 1, 2).to(self._device)
        return to_tensor(frame)[None].to(self._device)


def estimator_of(weights: Weights, device: torch.device, segmenter: str | None = None) -> FlowEstimator:
    if device.type == "cpu":
        keep_some_freed_memory()
    inputs = Inputs.of(weights.config)
    segmenter = segmenter or weights.segmenter if inputs.needs_segments else None
    if isinstance(network := weights.build(), AdjustableNetwork):
        network.drop_untrained()
    estimator = FlowEstimator(network.to(device).eval(), device, weights.test_shape, segmenter, inputs)
    estimator.labelled_sets = weights.labelled_sets
    return estimator


def inputs_of(*estimates: Estimate) -> Inputs:
    """All that any of them wants."""
    wanted = [each.inputs for each in estimates if isinstance(each, FlowEstimator)] or [TWO_FRAMES]
    return Inputs(any(each.needs_segments for each in wanted), max(each.earlier_frames for each in wanted))


def between(
    estimate: Estimate, first: np.ndarray, second: np.ndarray, asked: Asked, context: PairContext = ALONE
) -> Motion[np.ndarray]:
    """For frames that are H x W x 3 float32 already. Those of a clip may lie outside [0, 1], or be NaN."""

    def each_way(one: np.ndarray, two: np.ndarray) -> list[np.ndarray]:
        return [estimate(one, two), estimate(two, one)] if asked.both_ways else [estimate(one, two)]

    if isinstance(estimate, FlowEstimator):
        return motion_of(first, second, estimate.fields(first, second, asked, context), asked)
    return motion_of(first, second, around_no_data(each_way, first, second, asked.both_ways), asked)


def one_way(estimate: Estimate, first: np.ndarray, second: np.ndarray, context: PairContext = ALONE) -> np.ndarray:
    return between(estimate, first, second, FLOW_ONLY, context).flow


def both_ways(
    estimate: Estimate, first: np.ndarray, second: np.ndarray, context: PairContext = ALONE
) -> list[np.ndarray]:
    """The forward and the backward flow. A network shares work between the two."""
    flow, backward, *_ = between(estimate, first, second, Asked(backward=True), context)
    assert backward is not None
    return [flow, backward]


def load(
    weights: str | os.PathLike[str] | None = None,
    *,
    size: Size | Literal["native"] | None = None,
    device: str | torch.device | None = None,
    segmenter: str | None = None,
    preset: str = "default",
    fusion: str | None = None,
) -> FlowEstimator:
    """Open a weights file, a RAFT or UnSAMFlow checkpoint, or a run folder (its best weights), by path or URL.

    With no weights, the built-in model. The network runs at `size` (height, width), or at the frames' own size for
    "native". The default is the size that the weights were validated at, if they name one, or else the frames' own.
    A model that needs segments makes them with `segmenter`, or with the kind that it was trained with.
    A `preset` of "fast" or "best" trades a `tacit` network's time against its error.
    A `fusion` of "kitti" or "sintel" mends uncertain flow from the frame before, as U2Flow does on that benchmark.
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
    if fusion is not None:
        estimator.use_fusion(fusion)
    return estimator
