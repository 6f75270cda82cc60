"""A network as a function from two frames to their flow."""

import os
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tacitflow.footage.no_data import filled
from tacitflow.formats.frames import Size, as_frames, resize_frame, to_array, to_tensor
from tacitflow.inference.no_data import around_no_data
from tacitflow.models.network import Flows
from tacitflow.models.tacit import PRESETS, Tacit
from tacitflow.models.weights import BUILT_IN, Weights, read_weights
from tacitflow.ops.image.segments import resize_ids
from tacitflow.ops.image.warp import resize_flow
from tacitflow.segments.choice import Remembering
from tacitflow.segments.masks import numbered
from tacitflow.utils.devices import pick_device
from tacitflow.utils.errors import InputError, suggest

Estimate = Callable[[np.ndarray, np.ndarray], np.ndarray]


class FlowModule(nn.Module):
    """N x 3 x H x W RGB frames in [0, 1] (or N x 1 x H x W grey) to N x 2 x H x W flow, for use in other networks."""

    def __init__(self, network: nn.Module, size: Size | None, needs_segments: bool = False) -> None:
        super().__init__()
        self.network, self.size, self.needs_segments = network, size, needs_segments

    def forward(self, first: Tensor, second: Tensor, segments: Tensor | None = None) -> Tensor:
        if first.ndim != 4 or first.shape != second.shape or first.shape[1] not in (1, 3):
            raise InputError(
                f"Frames must be N x 3 x H x W and alike, not {list(first.shape)} and {list(second.shape)}."
            )
        own_size = (first.shape[2], first.shape[3])
        frames = [frame.expand(-1, 3, -1, -1) for frame in (first, second)]
        if self.size and self.size != own_size:
            frames = [F.interpolate(frame, self.size, mode="bilinear") for frame in frames]
        return resize_flow(self.flows(frames, segments).forward[0], own_size)

    def flows(self, frames: Sequence[Tensor], segments: Tensor | None, both_ways: bool = False) -> Flows:
        if not self.needs_segments:
            return self.network(*frames, both_ways=both_ways)
        if segments is None or segments.ndim != 4 or segments.shape[:2] != (len(frames[0]), 2):
            raise InputError("This model needs segments: give the module the two frames' ids, N x 2 x H x W, as well.")
        size = (frames[0].shape[2], frames[0].shape[3])
        return self.network(*frames, both_ways=both_ways, segments=resize_ids(segments, size))


class FlowEstimator:
    """Call it with two grey or RGB arrays of one size, to get H x W x 2 float32 flow in their pixels.

    NaN in a frame means no data. The flow is NaN where the first frame has none.
    """

    def __init__(
        self, network: nn.Module, device: torch.device, size: Size | None = None, segmenter: str | None = None
    ) -> None:
        self.module = FlowModule(network, size, needs_segments=segmenter is not None).train(network.training)
        self._device, self._segments = device, Remembering(segmenter, device) if segmenter else None
        self._given: Sequence[np.ndarray] = ()

    def __call__(
        self, first: np.ndarray, second: np.ndarray, segments: Sequence[np.ndarray] | None = None
    ) -> np.ndarray:
        frames, ids = as_frames(first, second), [] if segments is None else list(map(np.asarray, segments))
        if ids and [(each.shape, each.dtype.kind in "iub") for each in ids] != [(frames[0].shape[:2], True)] * 2:
            raise InputError("The segments must be two H x W arrays of whole numbers, of the frames' size.")
        return one_way(for_pair(self, frames, ids), *frames)

    @torch.no_grad()
    def _flows(
        self, first: np.ndarray, second: np.ndarray, both_ways: bool, uncertainty: bool = False
    ) -> list[np.ndarray]:
        own_size, size, segments = first.shape[:2], self.module.size or first.shape[:2], None
        inputs = [to_tensor(resize_frame(frame, size))[None].to(self._device) for frame in (first, second)]
        if self._segments:
            ids = [numbered(each) for each in self._given]
            segments = torch.from_numpy(np.stack(ids))[None].long().to(self._device)
        flows = self.module.flows(inputs, segments, both_ways)
        results = [resize_flow(way[0], own_size) for way in flows[: 1 + both_ways]]
        if uncertainty:
            if not flows.uncertainty:
                raise InputError("This model gives no uncertainty; train a raft with model.uncertainty for that.")
            results.append(resize_flow(flows.uncertainty[0].expand(-1, 2, -1, -1), own_size).mean(1, keepdim=True))
        return [to_array(result[0]) for result in results]


def estimator_of(weights: Weights, device: torch.device, segmenter: str | None = None) -> FlowEstimator:
    segmenter = segmenter or weights.segmenter if weights.config.needs_segments else None
    return FlowEstimator(weights.build().to(device).eval(), device, weights.test_shape, segmenter)


def needs_segments(estimate: Estimate) -> bool:
    return isinstance(estimate, FlowEstimator) and estimate.module.needs_segments


def for_pair(estimate: Estimate, frames: Sequence[np.ndarray], ids: Sequence[np.ndarray] = ()) -> Estimate:
    """If it needs segments: a copy that keeps to `ids`, or to those of these frames, however they are changed."""
    if not (isinstance(estimate, FlowEstimator) and estimate._segments):
        return estimate
    bound = copy(estimate)
    bound._given = ids or estimate._given or [estimate._segments(filled(frame)) for frame in frames]
    return bound


def with_uncertainty(estimator: FlowEstimator, first: np.ndarray, second: np.ndarray, both: bool) -> list[np.ndarray]:
    """The forward flow, the backward one if `both`, and the H x W x 1 uncertainty."""
    return _fields(estimator, first, second, both, uncertainty=True)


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
    chosen, opened = pick_device(device), read_weights(BUILT_IN if weights is None else os.fspath(weights))
    shape = None if size == "native" else (size[0], size[1]) if size else opened.test_shape
    estimator = estimator_of(replace(opened, test_shape=shape), chosen, segmenter)
    if isinstance(estimator.module.network, Tacit):
        estimator.module.network.use_preset(preset)
    elif preset != "default":
        raise InputError(f"Presets are for tacit models, but {opened.source} is a {opened.config.type}; set its size.")
    return estimator
