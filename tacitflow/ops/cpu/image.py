"""The Python side of image.h."""

import ctypes

from torch import Tensor


class _Image(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("channels", ctypes.c_int64), ("strides", ctypes.c_int64 * 4))


def described(*images: Tensor) -> ctypes.Array[_Image]:
    """Where N x C x H x W tensors lie. It does not keep them alive."""
    return (_Image * len(images))(*[_Image(each.data_ptr(), each.size(1), each.stride()) for each in images])
