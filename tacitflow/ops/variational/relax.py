"""The variational step of Horn and Schunck (1981), with a weight for every pixel's equations and every link."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from tacitflow.ops import cpu, gpu
from tacitflow.ops.constants import made_once
from tacitflow.ops.cpu import relax
from tacitflow.ops.reference import plain_form_wanted
from tacitflow.ops.variational.stencil import StencilSweeps

STIFFNESS = 0.7  # of the total-variation prior
FLAT = 0.01  # px; smaller steps of the flow are all evened out alike
DAMPING = 1e-3


def differences(image: Tensor) -> Tensor:
    """The channels from each pixel to the one on its right, then those to the one below; zero where there is none."""
    if cpu.takes_without_gradient(image):
        return relax.differences(image)
    across, below = image[..., 1:] - image[..., :-1], image[..., 1:, :] - image[..., :-1, :]
    return torch.cat([F.pad(across, (0, 1)), F.pad(below, (0, 0, 0, 1))], dim=1)


def variational_step(equations: Tensor, weights: Tensor, diffs: Tensor, omegas: Sequence[float]) -> Tensor:
    """The N x 2 x H x W step d that lowers the sum of d'Md - 2b'd over pixels and of w |diff + d's difference|^2.

    `equations` has the channels xx, yy and xy of M, then b. `diffs` has the flow's `differences`, or what is to be
    evened out of them; w is that of total variation. Three logits of `weights` scale the equations and the links to
    the right and downward, by up to 64 either way. There is a sweep for each omega, and each reaches a pixel further.
    """
    if plain_form_wanted():
        return plain_sweeps(*_plain_system(equations, weights, diffs), omegas)
    if kernel := gpu.kernel("sweeps", plain_sweeps, diffs):
        return kernel(*_plain_system(equations, weights, diffs), omegas)
    if not cpu.takes(equations, weights, diffs):
        step = StencilSweeps.apply(*_stencil(equations, weights, diffs), diffs.shape[3], omegas)
        return step.unflatten(2, diffs.shape[2:])
    batch, _, *size = diffs.shape
    equations, weights, diffs = (each.expand(batch, n, *size) for each, n in ((equations, 5), (weights, 3), (diffs, 4)))
    if not cpu.wants_gradient(equations, weights, diffs):
        return relax.solve(equations, weights, diffs, (STIFFNESS, FLAT, DAMPING), omegas)
    return relax.Sweeps.apply(*relax.System.apply(equations, weights, diffs, (STIFFNESS, FLAT, DAMPING)), omegas)


def _stencil(equations: Tensor, weights: Tensor, diffs: Tensor) -> tuple[Tensor, Tensor]:
    """The same system as `StencilSweeps` takes it. Links that leave the frame are zero, so rolling them is safe."""
    (height, width), diffs = diffs.shape[2:], diffs.flatten(2).unflatten(1, (2, 2))
    scale, links = (12 * weights.flatten(2).sigmoid() - 6).exp2().split([1, 2], dim=1)
    steps = (diffs.detach().square().sum(2) + FLAT**2).rsqrt()
    links = links * (steps * _stiffness(height, width, diffs.dtype, diffs.device))
    across, below = links.unbind(1)
    around = torch.stack([below.roll(width, 1), across, across.roll(1, 1), below], dim=1)

    diagonal, xy, force = (scale * equations.flatten(2)).split([2, 1, 2], dim=1)
    (xx, yy), yx = (diagonal + (around.sum(1, keepdim=True) + DAMPING)).split(1, dim=1), -xy
    inverse = (torch.cat([yy, yx, yx, xx], dim=1) / (xx * yy + xy * yx)).unflatten(1, (2, 2))
    sideways, downward = (links[:, :, None] * diffs).unbind(1)
    force = force + sideways + downward - (sideways.roll(1, 2) + downward.roll(width, 2))
    return inverse[:, :, :, None, None] * around.unflatten(1, (1, 1, 2, 2)), (inverse * force[:, None]).sum(2)


@made_once(8)
def _stiffness(height: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Of each pixel's two links, as 2 x HW."""
    links = torch.full((2, height, width), STIFFNESS, dtype=dtype, device=device)
    links[0, :, -1] = links[1, -1] = 0
    return links.flatten(1)


def _plain_system(equations: Tensor, weights: Tensor, diffs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The inverse of each pixel's own matrix, its right-hand side, and its two links."""
    factors, squares = (12 * weights.sigmoid() - 6).exp2(), diffs.detach().square()
    links = STIFFNESS * factors[:, 1:] * (squares[:, ::2] + squares[:, 1::2] + FLAT**2).rsqrt()
    across, below = F.pad(links[:, :1, :, :-1], (0, 1)), F.pad(links[:, 1:, :-1], (0, 0, 0, 1))
    total, equations = DAMPING + across + below + _moved(across, 1, 0) + _moved(below, 0, 1), factors[:, :1] * equations
    xx, yy, xy = equations[:, :1] + total, equations[:, 1:2] + total, equations[:, 2:3]
    inverse = torch.cat([yy, xx, -xy], dim=1) / (xx * yy - xy * xy)
    sideways, downward = across * diffs[:, :2], below * diffs[:, 2:]
    force = equations[:, 3:] + sideways + downward - _moved(sideways, 1, 0) - _moved(downward, 0, 1)
    return inverse, force, torch.cat([across, below], dim=1)


def plain_sweeps(inverse: Tensor, force: Tensor, links: Tensor, omegas: Sequence[float]) -> Tensor:
    (across, below), (diagonal, xy) = links.split(1, dim=1), inverse.split([2, 1], dim=1)
    sides = [(-1, 0), (0, -1), (1, 0), (0, 1)]
    shares = [across, below, _moved(across, 1, 0), _moved(below, 0, 1)]
    before = now = torch.zeros_like(force)
    for omega in omegas:
        pulled = force
        for share, side in zip(shares, sides, strict=True):
            pulled = pulled.addcmul(share, _moved(now, *side))
        solved = (diagonal * pulled).addcmul(xy, pulled.flip(1))
        before, now = now, before.add(solved - before, alpha=omega)
    return now


def chebyshev(sweeps: int, slowest: float) -> list[float]:
    """Relaxation factors that accelerate Jacobi's method (Golub and Varga, 1961). The last one damps the checkerboard.

    They are tuned for errors of which a plain sweep leaves up to the share `slowest`.
    """
    omegas = [1.0, 2 / (2 - slowest**2)]
    while len(omegas) < sweeps - 1:
        omegas.append(1 / (1 - slowest**2 * omegas[-1] / 4))
    return [*omegas, 0.5]


def _moved(image: Tensor, right: int, down: int) -> Tensor:
    return F.pad(image, (right, -right, down, -down))
