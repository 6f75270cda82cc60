"""The C kernels, loaded when they are first needed and called through ctypes, and the tensors that they fill."""

import ctypes
import math
import os
import shlex
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tacitflow.ops.cpu.compiler import for_this_cpu
from tacitflow.ops.cpu.prebuilt import from_the_wheel

WIDEST_VECTOR = 16  # floats
LARGE = 1 << 18  # floats

_CPU = torch.device("cpu")
_NUMBERS: dict[type, Any] = {int: ctypes.c_int64, bool: ctypes.c_int64, float: ctypes.c_float}


@cache
def library() -> ctypes.CDLL | str:
    """The kernels, or why there are none. A wheel's own come first, unless CC names a compiler."""
    if os.environ.get("TACITFLOW_NO_C_KERNELS"):
        return "TACITFLOW_NO_C_KERNELS is set"
    named = shlex.split(os.environ.get("CC", ""))
    sources: list[Callable[[], ctypes.CDLL | str]] = [from_the_wheel, partial(for_this_cpu, named or ["cc"])]
    reasons = []
    for source in reversed(sources) if named else sources:
        if not isinstance(found := source(), str):
            return found
        reasons.append(found)
    return "; ".join(filter(None, reasons))


def ask(name: str, *numbers: int) -> int:
    """The answer of a C function of whole numbers."""
    return _function(name, numbers)(*numbers)


def run(name: str, *arguments: Any) -> None:
    """Call a kernel on torch's threads. A tensor goes as its address, so its layout is the caller's job."""
    arguments = torch.get_num_threads(), *arguments
    values = [
        each if type(each) is int else each.data_ptr() if isinstance(each, Tensor) else each for each in arguments
    ]
    _function(name, arguments)(*values)


def _function(name: str, arguments: tuple[Any, ...]) -> Any:
    """Its first call declares its types: whatever is not a number is a pointer."""
    function = getattr(library(), name)
    if function.argtypes is None:
        function.restype = ctypes.c_int64
        function.argtypes = [_NUMBERS.get(type(each), ctypes.c_void_p) for each in arguments]
    return function


def channels_last(image: Tensor) -> Tensor:
    return image.contiguous(memory_format=torch.channels_last)


def evenly_pitched(image: Tensor) -> Tensor:
    """Channels last. Some of the channels of such an image will do as they lie."""
    height, width, pitch = *image.shape[2:], image.stride(3)
    if image.stride() == (height * width * pitch, 1, width * pitch, pitch):
        return image
    return new_image(image, image.shape[1]).copy_(image)


def new_floats(*shape: int) -> Tensor:
    """Empty. A large block is aligned by hand: torch's way leaves slivers that keep glibc from reusing it."""
    if math.prod(shape) < LARGE:
        return torch.empty(shape, dtype=torch.float32, device=_CPU)
    return torch.from_numpy(_aligned(shape))


def new_channels_last(batch: int, channels: int, height: int, width: int) -> Tensor:
    """Empty."""
    if batch * channels * height * width < LARGE:
        strides = height * width * channels, 1, width * channels, channels
        return torch.empty_strided((batch, channels, height, width), strides, dtype=torch.float32, device=_CPU)
    return torch.from_numpy(_aligned((batch, height, width, channels)).transpose(0, 3, 1, 2))


def new_image(like: Tensor, channels: int) -> Tensor:
    """Empty, channels last, and otherwise of that N x C x H x W tensor's shape."""
    batch, _, height, width = like.shape
    return new_channels_last(batch, channels, height, width)


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    block = np.empty(math.prod(shape) + WIDEST_VECTOR, np.float32)
    start = -block.ctypes.data // 4 % WIDEST_VECTOR
    return block[start : start - WIDEST_VECTOR].reshape(shape)
