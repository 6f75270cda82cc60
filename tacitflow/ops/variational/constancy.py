"""What the frames ask of a change to the flow: that the grey gradient stay the same along it (Brox et al., 2004)."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from tacitflow.ops import cpu
from tacitflow.ops.constants import constant
from tacitflow.ops.cpu.build import new_floats, run
from tacitflow.ops.image.spline import sample_spline
from tacitflow.ops.image.strips import in_strips
from tacitflow.ops.image.warp import lands_inside, no_autocast, pixel_grid
from tacitflow.ops.reference import plain_form_wanted

FAINT = 0.02  # curvature, in the frames' deviations, below which a pixel has little say
SLACK = 0.1  # px of misfit, beyond which it counts in proportion and not squared

# Stencils, keyed by (image, y, x). Image 0 is the sum of the two, and image 1 the first less the second.
_XX = {(0, 0, 2): 1 / 8, (0, 0, -2): 1 / 8, (0, 0, 0): -1 / 4}
_YY = {(0, 2, 0): 1 / 8, (0, -2, 0): 1 / 8, (0, 0, 0): -1 / 4}
_XY = {(0, y, x): y * x / 8 for y in (-1, 1) for x in (-1, 1)}
_XT, _YT = {(1, 0, x): x / 2 for x in (-1, 1)}, {(1, y, 0): y / 2 for y in (-1, 1)}
_TAPS = list(_XX | _YY | _XY | _XT | _YT)
_REACH = max(abs(step) for _, *offset in _TAPS for step in offset)
_WEIGHTS = tuple(tuple(each.get(tap, 0) for tap in _TAPS) for each in (_XX, _XY, _XY, _YY, _XT, _YT))


def constancy(grey: Tensor, other: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's equations, as `relax` takes them, and its misfit in pixels.

    The N x 1 x H x W images are of the two kinds that `spline_pair` gives. The two constraints are normalised as by
    Zimmer et al. (2011). Flow that leaves the frame has none. The flow gets no gradient.
    """
    flow = flow.detach()
    if not cpu.takes_without_gradient(grey, other, flow):
        return sampled_constancy(grey, partial(sample_spline, other), flow)
    batch, _, height, width = flow.shape
    given = (each.expand(batch, -1, height, width).contiguous() for each in (grey, other, flow))
    work, out = new_floats(batch, 2, height, width + 4), new_floats(batch, 6, height, width)
    run("constancy", *given, work, out, batch, height, width, FAINT, SLACK)
    return out[:, :5], out[:, 5:]


def sampled_constancy(grey: Tensor, read: Callable[[Tensor], Tensor], flow: Tensor) -> tuple[Tensor, Tensor]:
    """The same for any function that reads the other image at points."""
    (theirs,) = in_strips(lambda points: [read(points)], [pixel_grid(flow) + flow], margin=0, numbers=30)
    form = _plain if plain_form_wanted() else _stacked
    equations, misfit = in_strips(form, [grey, theirs, lands_inside(flow)], margin=_REACH, numbers=60)
    return equations, misfit


def _stacked(grey: Tensor, theirs: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
    """All derivatives come from one matrix product, and both constraints are worked on at once."""
    height, width = inside.shape[-2:]
    padded = F.pad(torch.cat([grey + theirs, grey - theirs], dim=1), [2] * 4, mode="replicate")
    taps = torch.stack([padded[:, image, 2 + y :, 2 + x :][:, :height, :width] for image, y, x in _TAPS], dim=1)
    with no_autocast(taps):
        derivatives = constant(_WEIGHTS, taps).expand(len(taps), -1, -1).bmm(taps.flatten(2))
    x, y, t = derivatives.view(-1, 3, 2, height, width).unbind(1)
    strength = (x * x).addcmul(y, y) + FAINT**2
    products = torch.stack([x, y, x, x, y, t], dim=1) * torch.stack([x, y, y, t, t, t], dim=1)
    terms, squares = (products / strength[:, None]).sum(2).split([5, 1], dim=1)
    misfit = (squares + SLACK**2).sqrt()
    return terms * (inside / misfit), misfit


def _plain(grey: Tensor, theirs: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
    height, width = inside.shape[-2:]
    mean, gap = (F.pad(each, [2] * 4, mode="replicate") for each in ((grey + theirs) / 2, theirs - grey))

    def at(image: Tensor, y: int, x: int) -> Tensor:
        return image.narrow(2, 2 + y, height).narrow(3, 2 + x, width)

    xx = (at(mean, 0, 2) + at(mean, 0, -2) - 2 * at(mean, 0, 0)) / 4
    yy = (at(mean, 2, 0) + at(mean, -2, 0) - 2 * at(mean, 0, 0)) / 4
    xy = (at(mean, 1, 1) - at(mean, 1, -1) - at(mean, -1, 1) + at(mean, -1, -1)) / 4
    xt, yt = (at(gap, 0, 1) - at(gap, 0, -1)) / 2, (at(gap, 1, 0) - at(gap, -1, 0)) / 2
    terms, squares = inside.new_zeros(()), inside.new_full((), SLACK**2)
    for x, y, t in ((xx, xy, xt), (xy, yy, yt)):
        strength = x * x + y * y + FAINT**2
        terms = terms + torch.cat([x * x, y * y, x * y, -x * t, -y * t], dim=1) / strength
        squares = squares + t * t / strength
    return terms * inside / squares.sqrt(), squares.sqrt()
