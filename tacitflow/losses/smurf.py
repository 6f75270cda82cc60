"""The `smurf` loss (Stone et al., CVPR 2021): census and smoothness on each of a network's estimates."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from tacitflow.config.registry import LOSSES
from tacitflow.config.schema import Need
from tacitflow.config.section import Share
from tacitflow.losses.objective import Context, Verdict, both_directions, sample_mean
from tacitflow.losses.occlusion import forward_backward_visibility, scored_pixels
from tacitflow.losses.smoothness import SmoothnessConfig
from tacitflow.models.network import Flows
from tacitflow.ops.distances.census import census_distance, to_grey
from tacitflow.ops.image.warp import lands_inside, pixel_grid, resize_flow, sample, splat_ones, warp

RADIUS = 3  # of the census window


class SmurfConfig(SmoothnessConfig):
    w_ternary: PositiveFloat = 1.0
    gamma: Share = 0.8
    full_image_warp: bool = True
    occlusion: Literal["none", "range_map", "forward_backward"] = "range_map"
    min_visibility: Share = 0.1
    edge_aware_alpha: NonNegativeFloat = 150.0
    smooth_level: Annotated[int, Field(ge=0, le=2)] = 2

    @property
    def needs(self) -> set[Need]:
        return super().needs | ({"uncropped"} if self.full_image_warp else set())

    def debug_keys(self) -> dict[str, Any]:
        return {"min_visibility": self.min_visibility or 0.1}


@LOSSES.register("smurf", SmurfConfig)
class Smurf:
    def __init__(self, config: SmurfConfig) -> None:
        self.config = config

    def __call__(self, flows: Flows, first: Tensor, second: Tensor, context: Context = Context()) -> Verdict:  # noqa: B008
        size = (first.shape[2], first.shape[3])
        forward, backward = ([resize_flow(each, size) for each in way] for way in (flows.forward, flows.backward))
        return both_directions(
            self.one_way(forward, backward, first, second, context, 0),
            self.one_way(backward, forward, second, first, context, 1),
        )

    def one_way(
        self, flows: Sequence[Tensor], backs: Sequence[Tensor], frame: Tensor, other: Tensor, context: Context, own: int
    ) -> Verdict:
        config, ids, known = self.config, context.ids(own), context.known_from(own)
        coarse = F.avg_pool2d(frame, 2**config.smooth_level)
        grey, other = to_grey(frame), to_grey(other if context.uncropped is None else context.uncropped[:, 1 - own])
        terms: dict[str, Any] = defaultdict(float)
        for place, (flow, back) in enumerate(zip(flows, backs, strict=True)):
            warped, reachable = warp_uncropped(other, flow, context.box)
            # A pixel that leaves the crop is not hidden, whatever the opposite flow says.
            visible = torch.maximum(self.visibility(flow, back), 1 - lands_inside(flow)) * reachable
            scored = scored_pixels(visible, config.min_visibility, flow, known)
            parts = {"census": config.w_ternary * robust_census_term(grey, warped, scored)}
            parts |= config.differences(resize_flow(flow, (coarse.shape[2], coarse.shape[3])), coarse, ids, known)
            for name, part in parts.items():
                terms[name] = terms[name] + config.gamma**place * part
            if place == 0:
                planes, counts = config.planes(flow, scored, ids)
                verdict = Verdict(planes, visible, scored, counts)
        return verdict._replace(terms={**terms, **verdict.terms})

    @torch.no_grad()
    def visibility(self, flow: Tensor, back: Tensor) -> Tensor:
        if self.config.occlusion == "forward_backward":
            return forward_backward_visibility(flow, back)
        return splat_ones(back).clamp(max=1) if self.config.occlusion == "range_map" else torch.ones_like(flow[:, :1])


def warp_uncropped(other: Tensor, flow: Tensor, box: Tensor | None) -> tuple[Tensor, Tensor]:
    """The other frame warped by a crop's flow, and where that ends inside it. With no box, it is cropped alike."""
    if box is None:
        return warp(other, flow), lands_inside(flow)
    corner, extent = box.to(flow.dtype)[..., None, None].split(2, dim=1)
    points = pixel_grid(flow) + flow + corner
    inside = ((points >= -0.5) & (points <= extent - 0.5)).all(1, keepdim=True)
    return sample(other, torch.minimum(points, extent - 1)), inside.to(flow.dtype)


def robust_census_term(frame: Tensor, warped: Tensor, visible: Tensor) -> Tensor:
    """The census distance, summed over 7 x 7, under a penalty that forgives large ones; N values."""
    distance = (2 * RADIUS + 1) ** 2 * census_distance(frame, warped, RADIUS)
    distance, visible = (each[..., RADIUS:-RADIUS, RADIUS:-RADIUS] for each in (distance, visible))
    return sample_mean((distance + 0.01) ** 0.4 * visible) / (sample_mean(visible) + 1e-6)
