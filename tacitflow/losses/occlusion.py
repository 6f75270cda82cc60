"""Which pixels of a frame show in the other one: N x 1 x H x W of 0 and 1, with no gradient."""

import torch
from torch import Tensor

from tacitflow.ops.image.warp import lands_inside, splat_ones, warp


@torch.no_grad()
def range_map_visibility(opposite: Tensor) -> Tensor:
    """Visible where enough of the other frame lands, moved by its flow (Wang et al., CVPR 2018)."""
    landed = splat_ones(opposite)
    return (landed >= 0.2).to(landed.dtype)


@torch.no_grad()
def forward_backward_visibility(flow: Tensor, opposite: Tensor) -> Tensor:
    """Visible where the opposite flow leads back to the start (Sundaram et al., ECCV 2010)."""
    back = warp(opposite, flow, "zeros")
    mismatch = (flow + back).square().sum(1, keepdim=True)
    allowed = 0.01 * (flow.square() + back.square()).sum(1, keepdim=True) + 0.5
    return (mismatch <= allowed).to(back.dtype)


def stays_in_view(flow: Tensor, opposite: Tensor) -> Tensor:
    """The same, and never where the flow leaves the frame."""
    return forward_backward_visibility(flow, opposite) * lands_inside(flow)


@torch.no_grad()
def has_data_at_both_ends(flow: Tensor, known: Tensor) -> Tensor:
    """`known` is N x 2 x H x W: where the flow's own frame has data, and where the other one has."""
    return known[:, :1] * (warp(known[:, 1:], flow) > 0.99)


def unless_collapsed(visible: Tensor, least: float) -> Tensor:
    """Marking everything occluded would bring a loss to zero, so a sample with too little is scored on all pixels."""
    return torch.where(visible.mean(dim=(1, 2, 3), keepdim=True) < least, 1.0, visible)


def scored_pixels(visible: Tensor, least: float, flow: Tensor, known: Tensor | None) -> Tensor:
    """The same among the pixels with data. One that moves to where there is none is as good as occluded."""
    if known is None:
        return unless_collapsed(visible, least)
    visible, own = visible * has_data_at_both_ends(flow, known), known[:, :1]
    shares = [each.mean(dim=(1, 2, 3), keepdim=True) for each in (visible, own)]
    return torch.where(shares[0] < least * shares[1], own, visible)
