"""The flows that a pixel's neighbours offer it: how well each matches there, and a soft choice among them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tacitflow.ops import cpu, gpu
from tacitflow.ops.constants import constant, made_once
from tacitflow.ops.cpu import candidates as kernels
from tacitflow.ops.cpu import elements
from tacitflow.ops.cpu.candidates import LOOKS, MOST_CANDIDATES, Choose, Probe
from tacitflow.ops.image.filters import box_mean
from tacitflow.ops.image.strips import in_strips
from tacitflow.ops.image.warp import pixel_grid, sample
from tacitflow.ops.reference import plain_form_wanted

Offset = tuple[int, int]  # y, x


class Candidate(NamedTuple):
    """The sum of a share of one neighbour's flow and a share of another's."""

    near: Offset = (0, 0)
    far: Offset = (0, 0)
    of_near: float = 1
    of_far: float = 0


def along_axes(*reaches: int) -> list[Candidate]:
    return [Candidate(offset) for r in reaches for offset in ((0, -r), (0, r), (-r, 0), (r, 0))]


def along_diagonals(*reaches: int) -> list[Candidate]:
    return [Candidate((y, x)) for r in reaches for y in (-r, r) for x in (-r, r)]


def carried_on(near: int, far: int) -> list[Candidate]:
    """From each side, the flow that a pixel would have if the slope between two neighbours went on."""
    share = near / (far - near)
    pairs = zip(along_axes(near), along_axes(far), strict=True)
    return [Candidate(one.near, two.near, 1 + share, -share) for one, two in pairs]


def neighbours(image: Tensor, offsets: Sequence[Offset]) -> Tensor:
    """The pixel at each offset, with the border repeated, as N x C x K x H x W."""
    places = torch.add(*_rows_and_columns(tuple(offsets), *image.shape[2:], image.device))
    return image.flatten(2).gather(2, places.view(-1).expand(*image.shape[:2], -1)).unflatten(2, places.shape)


@made_once(128)
def _rows_and_columns(offsets: Sequence[Offset], height: int, width: int, device: torch.device) -> list[Tensor]:
    """K x H x 1 and K x 1 x W. Their sum is each neighbour's place in a flat image."""
    y, x = torch.tensor(offsets, device=device).T[..., None, None]
    rows, columns = torch.arange(height, device=device)[:, None] + y, torch.arange(width, device=device) + x
    return [rows.clamp(0, height - 1) * width, columns.clamp(0, width - 1)]


def offered(flow: Tensor, candidates: Sequence[Candidate]) -> Tensor:
    """The candidates' flows, as N x 2 x K x H x W."""
    near, far, *shares = zip(*candidates, strict=True)
    if all(each == Candidate(each.near) for each in candidates):
        return neighbours(flow, near)
    both = neighbours(flow, near + far).unflatten(2, (2, -1))
    return (constant(tuple(shares), flow)[..., None, None] * both).sum(2)


def match_along(own: Tensor, other: Tensor, flow: Tensor, candidates: Sequence[Candidate]) -> Tensor:
    """Each pixel's features times `other`'s where each candidate leads, N x K x H x W. The flow gets no gradient."""
    flow = flow.detach()
    if len(candidates) <= MOST_CANDIDATES and cpu.takes(own, other, flow):
        table, margin = _table(flow, candidates)
        return Probe.apply(own, other, _padded(margin, flow), table, margin)

    def tested(own: Tensor, flow: Tensor, grid: Tensor) -> list[Tensor]:
        kernel = None if plain_form_wanted() else gpu.kernel("probe", plain_probe, flow)
        probe = _probe_by_rows if torch.compiler.is_exporting() else kernel or plain_probe
        return [probe(own, other, grid[:, :, None] + offered(flow, candidates))]

    numbers = len(candidates) * (2 * own.shape[1] + 8)
    return in_strips(tested, [own, flow, pixel_grid(flow)], reach(candidates), numbers)[0]


def plain_probe(own: Tensor, other: Tensor, points: Tensor) -> Tensor:
    """The same at N x 2 x K x H x W points."""
    found = sample(other, points.flatten(2, 3)).unflatten(2, points.shape[2:4])
    return (found * own.contiguous()[:, :, None]).sum(1)


def _probe_by_rows(own: Tensor, other: Tensor, points: Tensor) -> Tensor:
    """onnxruntime samples number by number. It is twice as fast to copy two pixels' features, and multiply them."""
    (count, channels, height, width), size = other.shape, (points.shape[0], *points.shape[3:], points.shape[2])
    rows = torch.cat([F.pad(other, (-shift, shift, 0, 1)) for shift in (0, 1)], dim=1).permute(0, 2, 3, 1).flatten(0, 2)
    ours = own.permute(0, 2, 3, 1).reshape(-1, channels, 1)
    x, y = points.permute(1, 0, 3, 4, 2).flatten(2).unbind()
    x, y = x.clamp(0, width - 1), y.clamp(0, height - 1)
    left, top = x.floor(), y.floor()
    places = ((torch.arange(count).unsqueeze(1) * (height + 1) + top.long()) * width + left.long()).flatten()
    upper, lower = (
        F.embedding(places + step, rows).view(-1, 2 * size[3], channels).bmm(ours).view(-1, 2).T for step in (0, width)
    )
    one, two = upper.addcmul((y - top).flatten(), lower - upper).unbind()
    return one.addcmul((x - left).flatten(), two - one).view(size).permute(0, 3, 1, 2)


def with_tests(logits: Tensor, weight: Tensor, tests: Tensor, gain: float) -> Tensor:
    """For `choose`: they gain what `match_along` found over 3 x 3 pixels, as far as the softplus of `weight` asks."""
    if cpu.takes_without_gradient(logits, weight, tests):
        return kernels.with_tests(logits, weight, tests, gain)
    return 2 * torch.addcmul(logits, gain * F.softplus(weight), box_mean(tests, 3))


def choose(flow: Tensor, logits: Tensor, trust: Tensor, look: Tensor, candidates: Sequence[Candidate]) -> Tensor:
    """The candidates' flows, mixed by the softmax of N x K x H x W logits.

    Each logit gains the near neighbour's `trust`, and loses the squared distance between its `look` and the pixel's.
    """
    if len(candidates) <= MOST_CANDIDATES and look.shape[1] == LOOKS and cpu.takes(flow, logits, trust, look):
        table, margin = _table(flow, candidates)
        return Choose.apply(_padded(margin, flow, trust, look), logits, table, margin)
    theirs = neighbours(torch.cat([trust, look], dim=1), [each.near for each in candidates])
    trusts, looks = theirs.split([1, look.shape[1]], dim=1)
    logits = logits + trusts.squeeze(1) - (looks - look[:, :, None]).square().sum(1)
    return (offered(flow, candidates) * logits.softmax(1)[:, None]).sum(2)


def _table(like: Tensor, candidates: Sequence[Candidate]) -> tuple[Tensor, int]:
    return _rows_and_margin(tuple(candidates), like.dtype, like.device)


@made_once(32)
def _rows_and_margin(candidates: Sequence[Candidate], dtype: torch.dtype, device: torch.device) -> tuple[Tensor, int]:
    rows = torch.tensor([(*near, *far, *shares) for near, far, *shares in candidates], dtype=dtype, device=device)
    return rows, reach(candidates)


def reach(candidates: Sequence[Candidate]) -> int:
    """How far their farthest neighbour is, along either axis."""
    return _margin([offset for each in candidates for offset in (each.near, each.far)])


def _margin(offsets: Sequence[Offset]) -> int:
    return max(abs(step) for offset in offsets for step in offset)


def _padded(margin: int, *images: Tensor) -> Tensor:
    """Joined by channel, with the border repeated."""
    if cpu.takes_without_gradient(*images):
        return elements.padded(margin, *images)
    first, *others = (each.contiguous() for each in images)
    return F.pad(torch.cat([first, *others], dim=1) if others else first, [margin] * 4, mode="replicate")
