"""The base of the kernels that have a gradient."""

from typing import Any

import torch
from torch import Tensor


class Kernel(torch.autograd.Function):
    """Where no gradient is recorded, it goes past autograd, which takes longer than a kernel on a small image."""

    @classmethod
    def apply(cls, *arguments: Any, **keywords: Any) -> Any:
        if torch.is_grad_enabled():
            return super().apply(*arguments, **keywords)
        return cls.forward(_Unrecorded(), *arguments, **keywords)


class _Unrecorded:
    """A context that is thrown away."""

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        pass

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        pass
