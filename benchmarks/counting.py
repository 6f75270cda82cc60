"""Count what a piece of work would ask of a GPU, with torch's `meta` device standing in for one.

Tensors there have shapes and no values. They take the paths of a GPU without Triton, and never the C kernels.
"""

import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from operator import itemgetter
from pathlib import Path
from typing import Any, ClassVar, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only

aten = torch.ops.aten

META = torch.device("meta")
CAPTURABLE = "_get_capturable_supported_devices"
FROM_VALUES = (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor)
INDEXING = (aten.index, aten.index_put, aten.index_put_)
# On CUDA these wait for the device, to check for errors or to size their work.
WAITING = (aten._linalg_check_errors, aten._linalg_svd, aten._linalg_eigh, aten.linalg_eig, aten.linalg_lstsq)


class Counts(NamedTuple):
    """Each by the line of ours that caused it."""

    operations: Counter[str]  # calls of torch's operators, forward and backward, except for views
    host_reads: Counter[str]  # the host waits for a value
    uploads: Counter[str]  # a tensor goes from the host to the device, the frames included

    def totals(self) -> dict[str, int]:
        return {name: places.total() for name, places in self._asdict().items()}


def count(work: Callable[[], object], places: bool = False, warm: bool = False) -> Counts:
    """Unless the work is `warm`, a first call uploads constants and makes the optimizer's state. Reads give zeros."""
    with _optimizers_as_on_cuda():
        for _ in range(1 if warm else 2):
            counts = Counts(Counter(), Counter(), Counter())
            place = _our_line if places else str
            with _Values(counts, place), _Operators(counts, place):
                work()
    return counts


def host_seconds(works: Sequence[Callable[[], object]], turns: int = 9) -> list[float]:
    """The least CPU time of each, as they take turns. Counting adds to every operation, whatever its size."""
    seconds: list[list[float]] = [[] for _ in works]
    for turn in range(turns + 1):
        for work, own in zip(works, seconds, strict=True):
            start = time.thread_time()
            count(work, warm=bool(turn))
            own.append(time.thread_time() - start)
    return list(map(min, seconds))


def _our_line() -> str:
    ours = traceback.StackSummary.extract(traceback.walk_stack(None), lookup_lines=False)
    frame = next((each for each in ours if "tacitflow" in Path(each.filename).parts), ours[0])
    return f"{frame.filename.rpartition('tacitflow/')[2]}:{frame.lineno}"


@contextmanager
def _optimizers_as_on_cuda() -> Iterator[None]:
    """torch gives its fused and multi-tensor kernels only to the devices in these lists."""
    with ExitStack() as stack:
        for module in ("torch.optim.optimizer", "torch.utils._foreach_utils"):
            for kind in ("foreach", "fused"):
                stack.enter_context(patch(f"{module}._get_{kind}_kernels_supported_devices", lambda: ["meta"]))
        for name in ("adadelta", "adamax", "asgd", "nadam", "radam", "rmsprop", "rprop"):
            stack.enter_context(patch.object(sys.modules[f"torch.optim.{name}"], CAPTURABLE, lambda **_: ["meta"]))
        yield


class _Values(TorchFunctionMode):
    """Sees numbers and lists become tensors. For the meta device, no operator is called for that."""

    def __init__(self, counts: Counts, place: Callable[[], str]) -> None:
        super().__init__()
        self.counts, self.place = counts, place

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = func(*args, **kwargs or {})
        if func in FROM_VALUES:
            uploads = out.is_meta and not isinstance(args[func is Tensor.new_tensor], Tensor | np.ndarray)
        elif func in (Tensor.__getitem__, Tensor.__setitem__) and args[0].is_meta:
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            uploads = any(hasattr(each, "__len__") and not torch.is_tensor(each) for each in indices)
        else:
            uploads = False
        if uploads:
            self.counts.uploads[self.place()] += 1
            self.counts.operations[self.place()] += 1
        return out


class _Operators(TorchDispatchMode):
    results: ClassVar[dict[Any, Any]] = {}  # how to make each again, as most meta kernels are slow Python

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and the guard against that is slow

    def __init__(self, counts: Counts, place: Callable[[], str]) -> None:
        super().__init__()
        self.counts, self.place = counts, place

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.is_view:
            return func(*args, **kwargs)
        given: list[Tensor] = []
        key = func, *kwargs, _form((*args, *kwargs.values()), given)
        target = args[0].device if func is aten.copy_.default else kwargs.get("device")
        place, kind = self.place(), func.overloadpacket
        self.counts.operations[place] += 1
        if target != META and not any(each.is_meta for each in given):
            return func(*args, **kwargs)

        self.counts.uploads.update(place for each in given if each.is_cpu and (each.ndim or target == META))
        if kind in INDEXING:
            waits = any(each is not None and each.dtype == torch.bool for each in args[1])
        else:
            sized = torch.Tag.dynamic_output_shape in func.tags and kwargs.get("output_size") is None
            waits = sized or torch.Tag.data_dependent_output in func.tags or kind in WAITING
        if waits or (kind in (aten._to_copy, aten.copy_) and target not in (None, META)):
            self.counts.host_reads[place] += 1
            return _with_zeros(func, args, kwargs)
        if not func._schema.returns:  # it only writes values
            return None
        if key in self.results:
            return self.results[key](args)
        out = func(*args, **kwargs)
        if func._schema.is_mutable:
            if out is args[0] and torch.Tag.inplace_view not in func.tags:
                self.results[key] = itemgetter(0)
        elif isinstance(out, Tensor) and out.is_meta:
            shape, strides, dtype = out.shape, out.stride(), out.dtype
            self.results[key] = lambda _: torch.empty_strided(shape, strides, dtype=dtype, device=META)
        return out


def _form(value: Any, tensors: list[Tensor]) -> Any:
    """All of an argument that decides the result's shape. Its tensors are added to the list."""
    if isinstance(value, Tensor):
        tensors.append(value)
        return value.shape, value.stride(), value.dtype, value.is_meta
    return tuple([_form(each, tensors) for each in value]) if isinstance(value, list | tuple) else (type(value), value)


def _with_zeros(func: Any, args: Any, kwargs: Any) -> Any:
    """Run an operator that needs values on the host, as if all on the device were zero."""

    def zeros(each: Any) -> Any:
        return torch.zeros_like(each, device="cpu") if isinstance(each, Tensor) and each.is_meta else each

    out = func(*tree_map(zeros, args), **kwargs)
    if func.overloadpacket in (aten._to_copy, aten.copy_):
        return out
    return tree_map_only(Tensor, lambda each: each.to(META), out)
