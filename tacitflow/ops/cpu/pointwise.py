"""The Python side of pointwise.c. It has no gradients."""

import ctypes
from collections.abc import Sequence

from torch import Tensor

from tacitflow.ops.cpu.build import WIDEST_VECTOR, new_floats, new_image, run


class _Image(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("channels", ctypes.c_long), ("strides", ctypes.c_long * 4))


def pointwise(parts: Sequence[Tensor], weight: Tensor, bias: Tensor, planar: bool) -> Tensor:
    (batch, _, *size), (outputs, inputs) = parts[0].shape, weight.shape
    out = new_floats(batch, outputs, *size) if planar else new_image(parts[0], outputs)
    images = [_Image(each.data_ptr(), each.shape[1], each.stride()) for each in (*parts, out)]
    layer, rows = (weight.contiguous(), bias.contiguous()), new_floats(1 + inputs, outputs + WIDEST_VECTOR)
    run("pointwise", (_Image * len(images))(*images), len(parts), *layer, rows, inputs, batch, *size)
    return out
