"""The variational step of Horn and Schunck (1981), with a weight for every pixel's equations and every link."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from tacitflow.ops import cpu
from tacitflow.ops.cpu.relax import Sweeps

SLOWEST_MODE = 0.985  # the share of an error that a plain sweep leaves, up to which the paces are tuned


def differences(image: Tensor) -> tuple[Tensor, Tensor]:
    """From each pixel to the one on its right, and to the one below; zero where there is none."""
    return F.pad(image[..., 1:] - image[..., :-1], (0, 1)), F.pad(image[..., 1:, :] - image[..., :-1, :], (0, 0, 0, 1))


def relax(equations: Tensor, links: Tensor, kinks: Sequence[Tensor], sweeps: int) -> Tensor:
    """The N x 2 x H x W step d that lowers the sum of d'Md - 2b'd over pixels and of w |kink + d's difference|^2.

    `equations` has the channels xx, yy and xy of M, then b. `links` has the weights w to the right and downward, and
    `kinks` the flow's `differences`, or what is to be evened out of them. A sweep reaches one pixel further.
    """
    across, below = F.pad(links[:, :1, :, :-1], (0, 1)), F.pad(links[:, 1:, :-1], (0, 0, 0, 1))
    total = across + below + _moved(across, 1, 0) + _moved(below, 0, 1)
    xx, yy, xy = equations[:, :1] + total, equations[:, 1:2] + total, equations[:, 2:3]
    inverse = torch.cat([yy, xx, -xy], dim=1) / (xx * yy - xy * xy)
    sideways, downward = across * kinks[0], below * kinks[1]
    force = equations[:, 3:] + sideways + downward - _moved(sideways, 1, 0) - _moved(downward, 0, 1)
    twin = Sweeps.apply if cpu.takes(inverse, force, links) else plain_sweeps
    return twin(inverse, force, torch.cat([across, below], dim=1), _paces(sweeps))


def plain_sweeps(inverse: Tensor, force: Tensor, links: Tensor, paces: Sequence[float]) -> Tensor:
    across, below = links.split(1, dim=1)
    before = now = torch.zeros_like(force)
    for pace in paces:
        pulled = force + across * _moved(now, -1, 0) + below * _moved(now, 0, -1)
        pulled = pulled + _moved(across * now, 1, 0) + _moved(below * now, 0, 1)
        solved = inverse[:, :2] * pulled + inverse[:, 2:] * pulled.flip(1)
        before, now = now, before + pace * (solved - before)
    return now


def _paces(sweeps: int) -> list[float]:
    """Chebyshev's acceleration of Jacobi's method (Golub and Varga, 1961). The last sweep damps the checkerboard."""
    paces = [1.0, 2 / (2 - SLOWEST_MODE**2)]
    while len(paces) < sweeps - 1:
        paces.append(1 / (1 - SLOWEST_MODE**2 * paces[-1] / 4))
    return [*paces, 0.5]


def _moved(image: Tensor, right: int, down: int) -> Tensor:
    return F.pad(image, (right, -right, down, -down))
