"""Structural dissimilarity (Wang et al., TIP 2004) over 3 x 3 boxes."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from tacitflow.ops.image.warp import full_precision
from tacitflow.ops.reference import reference_selected

C1 = 0.01**2
C2 = 0.03**2


def ssim_distance(first: Tensor, second: Tensor) -> Tensor:
    """(1 - SSIM) / 2 of two N x C x H x W images in [0, 1], as N x C x (H - 2) x (W - 2) in [0, 1]."""
    implementation = plain_ssim if reference_selected() else _SeparableSSIM.apply
    return ((1 - implementation(full_precision(first), full_precision(second))) / 2).clamp(0, 1)


def plain_ssim(x: Tensor, y: Tensor) -> Tensor:
    mean_x, mean_y = F.avg_pool2d(x, 3, 1), F.avg_pool2d(y, 3, 1)
    variance_x = F.avg_pool2d(x * x, 3, 1) - mean_x**2
    variance_y = F.avg_pool2d(y * y, 3, 1) - mean_y**2
    covariance = F.avg_pool2d(x * y, 3, 1) - mean_x * mean_y
    agreement = (2 * mean_x * mean_y + C1) * (2 * covariance + C2)
    return agreement / ((mean_x**2 + mean_y**2 + C1) * (variance_x + variance_y + C2))


class _SeparableSSIM(torch.autograd.Function):
    """Four separable box means, and a closed-form gradient that keeps only the two images."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor) -> Tensor:
        ctx.save_for_backward(x, y)
        _, _, luminance, structure, brightness, contrast = _factors(x, y)
        return luminance.mul_(structure).div_(brightness.mul_(contrast))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, y = ctx.saved_tensors
        mean_x, mean_y, luminance, structure, brightness, contrast = _factors(x, y)
        denominator = brightness * contrast
        similarity = (luminance * structure).div_(denominator)
        grad = (2 * grad).div_(denominator)
        by_other_mean = structure.sub_(luminance).mul_(grad)
        by_own_mean = contrast.sub_(brightness).mul_(similarity).mul_(grad)
        by_other = _spread(luminance.mul_(grad))
        by_own = _spread(brightness.mul_(similarity).mul_(grad))

        def gradient(own: Tensor, other: Tensor, own_mean: Tensor, other_mean: Tensor) -> Tensor:
            through_means = _spread((by_other_mean * other_mean).addcmul_(by_own_mean, own_mean, value=-1))
            return through_means.addcmul_(by_other, other).addcmul_(by_own, own, value=-1)

        return (
            gradient(x, y, mean_x, mean_y) if ctx.needs_input_grad[0] else None,
            gradient(y, x, mean_y, mean_x) if ctx.needs_input_grad[1] else None,
        )


def _factors(x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
    """The two means, the two factors of SSIM's numerator, and the two of its denominator."""
    mean_x, mean_y = _box(x), _box(y)
    product = mean_x * mean_y
    squares = mean_x.square().addcmul_(mean_y, mean_y)
    structure = _box(x * y).sub_(product).mul_(2).add_(C2)
    contrast = _box(x.square().addcmul_(y, y)).sub_(squares).add_(C2)
    return mean_x, mean_y, product.mul_(2).add_(C1), structure, squares.add_(C1), contrast


def _box(image: Tensor) -> Tensor:
    rows = (image[..., :-2, :] + image[..., 1:-1, :]).add_(image[..., 2:, :])
    return (rows[..., :-2] + rows[..., 1:-1]).add_(rows[..., 2:]).div_(9)


def _spread(grad: Tensor) -> Tensor:
    """The transpose of `_box`."""
    return _box(F.pad(grad, [2] * 4))
