"""Finding the operations that Apple's GPUs lack, in work on the meta device."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.counting import count

aten = torch.ops.aten


class NotOnMps(TorchDispatchMode):
    """Notes the operations that torch's source refuses on MPS, or that are reported to go wrong there."""

    def __init__(self):
        super().__init__()
        self.found = set()

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kind = func.overloadpacket
        if kind in (aten.scatter_reduce, aten.scatter_reduce_) and args[0].dtype == torch.long:
            self.found.add("scatter_reduce of int64")
        if kind is aten._adaptive_avg_pool2d and any(
            old % new for old, new in zip(args[0].shape[-2:], args[1], strict=True)
        ):
            self.found.add("area resizing by a fraction")
        if kind is aten.constant_pad_nd and max(args[0].shape) >= 2**16:
            self.found.add("padding of a long tensor")
        return func(*args, **kwargs or {})


def not_on_mps(work):
    mode = NotOnMps()

    def watched():
        with mode:
            work()

    count(watched, warm=True)
    return mode.found
