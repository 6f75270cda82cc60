"""Rules for the layers of `torch.nn.functional`."""

from collections.abc import Sequence
from typing import Any

import torch

from tacitflow.inference.export.tracer.shapes import pad
from tacitflow.inference.export.tracer.values import Untraceable, Value, dims_of, lift, node, rule, rule_for, vector

Sides = int | Sequence[int]


def _both(sides: Sides) -> list[int]:
    return [sides] * 2 if isinstance(sides, int) else (list(sides) * 2)[:2]


def _refuse(name: str, **settings: object) -> None:
    """Those that are set have no rule."""
    if used := [key for key, value in settings.items() if value]:
        raise Untraceable(f"it uses {name} with {used[0]}")


@rule("relu")
def relu(image: Value, inplace: bool = False) -> Value:
    return rule_for("relu_", False)(image) if inplace else node("Relu", image)


@rule("leaky_relu")
def leaky_relu(image: Value, negative_slope: float = 0.01, inplace: bool = False) -> Value:
    if inplace:
        return rule_for("leaky_relu_", False)(image, negative_slope)
    return node("LeakyRelu", image, alpha=float(negative_slope))


@rule("softplus")
def softplus(image: Value) -> Value:
    return node("Softplus", image)


@rule("dropout")
def dropout(image: Value, p: float, training: bool, inplace: bool) -> Value:
    _refuse("dropout", training=training)
    return image


@rule("conv2d")
def conv2d(
    image: Value,
    weight: Any,
    bias: Any = None,
    stride: Sides = 1,
    padding: Sides = 0,
    dilation: Sides = 1,
    groups: int = 1,
) -> Value:
    _refuse("conv2d", named_padding=isinstance(padding, str))
    settings = {"strides": _both(stride), "pads": _both(padding) * 2, "dilations": _both(dilation), "group": groups}
    return node("Conv", image, weight, *[bias] * (bias is not None), kernel_shape=weight.shape[2:], **settings)


@rule("group_norm")
def group_norm(image: Value, num_groups: int, weight: Any, bias: Any, eps: float) -> Value:
    _refuse("group_norm", several_channels_in_a_group=num_groups != image.shape[1])
    weight, bias = (
        torch.ones(num_groups) if weight is None else weight,
        torch.zeros(num_groups) if bias is None else bias,
    )
    return node("InstanceNormalization", image, weight, bias, epsilon=eps)


def _window(size: Sides, stride: Sides | None, padding: Sides, ceil_mode: bool) -> dict[str, Any]:
    sides = {"kernel_shape": _both(size), "strides": _both(stride or size), "pads": _both(padding) * 2}
    return sides | {"ceil_mode": int(ceil_mode)}


@rule("avg_pool2d")
def avg_pool2d(
    image: Value,
    kernel_size: Sides,
    stride: Sides | None = None,
    padding: Sides = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Value:
    padded = any(_both(padding))
    _refuse("avg_pool2d", padding_and_ceil_mode=padded and ceil_mode)
    window = _window(kernel_size, stride, padding, ceil_mode)
    return node("AveragePool", image, count_include_pad=int(count_include_pad and padded), **window)


@rule("max_pool2d")
def max_pool2d(
    image: Value,
    kernel_size: Sides,
    stride: Sides | None = None,
    padding: Sides = 0,
    dilation: Sides = 1,
    **others: bool,
) -> Value:
    _refuse("max_pool2d", **others)
    return node("MaxPool", image, dilations=_both(dilation), **_window(kernel_size, stride, padding, False))


@rule("interpolate")
def interpolate(
    image: Value, size: Any, scale_factor: Any, mode: str, align_corners: bool | None, **others: bool | None
) -> Value:
    _refuse("interpolate", a_fraction=size is None and scale_factor % 1, **others)
    sides = [side * int(scale_factor) for side in image.shape[2:]] if size is None else _both(size)
    return node(
        "Resize",
        image,
        None,
        *([None, vector([*image.shape[:2], *sides])] if size else [vector([1, 1, *[scale_factor] * 2], torch.float32)]),
        mode={"bilinear": "linear", "bicubic": "cubic"}[mode],
        coordinate_transformation_mode="align_corners" if align_corners else "half_pixel",
        dims=image.dims[:2] + dims_of(sides),
    )


@rule("grid_sample")
def grid_sample(image: Any, grid: Value, mode: str, padding_mode: str, align_corners: bool | None) -> Value:
    if (mode, padding_mode) == ("bilinear", "border") and not align_corners:  # onnxruntime is far faster with zeros
        shares = vector([side / (side + 2) for side in (image.shape[3], image.shape[2])], grid.dtype)
        image, grid, padding_mode = pad(lift(image), [1] * 4, "replicate", None), grid.clamp(-1, 1) * shares, "zeros"
    settings = {"mode": mode, "padding_mode": padding_mode, "align_corners": int(bool(align_corners))}
    return node("GridSample", image, grid, dims=lift(image).dims[:2] + grid.dims[1:3], **settings)


@rule("pixel_shuffle")
def pixel_shuffle(image: Value, upscale_factor: int) -> Value:
    return node("DepthToSpace", image, blocksize=upscale_factor, mode="CRD")


@rule("unfold")
def unfold(image: Value, kernel_size: int, dilation: Sides, padding: Sides, stride: Sides) -> Value:
    """As a convolution with one filter for each place of the window."""
    channels = image.shape[1]
    filters = torch.eye(kernel_size**2).view(-1, 1, kernel_size, kernel_size).repeat(channels, 1, 1, 1)
    return conv2d(image, filters, None, stride, padding, dilation, channels).flatten(2)
