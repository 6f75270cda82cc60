"""Stand-ins for tensors and their sizes. Each torch function that is called on one adds its nodes to a graph."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NoReturn, TypeVar

import torch
from onnx import TensorProto
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode

from tacitflow.inference.export.tracer.graph import Dims, Graph, Wire
from tacitflow.ops.control import Plan, Unknown

KINDS: dict[torch.dtype, int] = {
    torch.float32: TensorProto.FLOAT,
    torch.float64: TensorProto.DOUBLE,
    torch.int64: TensorProto.INT64,
    torch.bool: TensorProto.BOOL,
}
TYPES = {kind: dtype for dtype, kind in KINDS.items()}
OPERATORS = "add sub mul truediv floordiv mod pow rshift matmul and or"

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}  # by torch's names; a method that differs from the function is "Tensor.name"


class Untraceable(Exception):
    """The graph could not do what the code does."""


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def rule_for(name: str, method: bool) -> Callable[..., Any]:
    name = name.removeprefix("__").removesuffix("__") if name.startswith("__") else name
    if found := (method and RULES.get(f"Tensor.{name}")) or RULES.get(name):
        return found
    if name.endswith("_"):
        return partial(_in_place, rule_for(name[:-1], method))
    if name.startswith("r") and name[1:] in OPERATORS.split():
        return lambda one, two: RULES[name[1:]](two, one)
    raise Untraceable(f"it uses {name}")


def _in_place(function: Callable[..., "Value"], value: "Value", *others: Any, **keywords: Any) -> "Value":
    if not isinstance(value, Value) or value.shared or value.depth != graph().depth:
        raise Untraceable("it writes to memory that another tensor shares")
    value.wire = cast(function(value, *others, **keywords), value.dtype).wire
    return value


class Value(Unknown):
    """A size is one with no axes. Python cannot branch on it, so no graph holds a decision for one size only."""

    device, is_cpu, is_meta, requires_grad = torch.device("cpu"), True, False, False

    def __init__(self, wire: Wire) -> None:
        self.wire, self.depth, self.shared = wire, graph().depth, False

    @property
    def dims(self) -> Dims:
        return self.wire.dims

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def dtype(self) -> torch.dtype:
        return TYPES[self.wire.kind]

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(
            node("Gather", node("Shape", self), axis) if length is None else length
            for axis, length in enumerate(self.dims)
        )

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> NoReturn:
        raise Untraceable("its Python code depends on the frames")

    __index__ = __float__ = __hash__ = __bool__  # with a hash, it could be looked up among numbers

    def __getitem__(self, keys: Any) -> "Value":
        return RULES["getitem"](self, keys)

    def __iter__(self) -> Any:
        return iter(self.unbind())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return RULES[name](self) if name in ("T", "mT") else partial(rule_for(name, True), self)

    @classmethod
    def __torch_function__(cls, function: Any, _types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        method = getattr(torch.Tensor, function.__name__, None) is function
        return rule_for(function.__name__, method)(*arguments, **(keywords or {}))

    def either(self, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
        return RULES["control.either"](self, yes, no)

    def repeated(self, step: Callable[[Any], Any], carried: Any) -> Any:
        return RULES["control.repeated"](self, step, carried)

    def folded(self, plan: Plan, step: Callable[[Any, Any], Any]) -> Any:
        return RULES["control.folded"](self, plan, step)


def _operator(name: str) -> Callable[..., Any]:
    return lambda *operands: rule_for(name, True)(*operands)


def _augmented(name: str) -> Callable[..., Any]:
    """As on a Python number, it gives a size a new value."""
    return lambda value, other: rule_for(f"{name}_" if value.ndim else name, True)(value, other)


for each in OPERATORS.split():
    setattr(Value, f"__{each}__", _operator(each))
    setattr(Value, f"__r{each}__", _operator(f"r{each}"))
    setattr(Value, f"__i{each}__", _augmented(each))
for each in ("neg", "abs", "invert", "lt", "le", "gt", "ge", "eq", "ne", "setitem"):
    setattr(Value, f"__{each}__", _operator(each))


class Recorder(TorchFunctionMode):
    """While it is active, there is a graph. Functions of real tensors alone, such as weights, run as usual."""

    active: Graph | None = None

    def __enter__(self) -> Graph:
        super().__enter__()
        Recorder.active = Graph()
        return Recorder.active

    def __exit__(self, *error: Any) -> None:
        Recorder.active = None
        super().__exit__(*error)

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        given = leaves((tuple(arguments), keywords))
        # A grid of a frame's pixels would make the file as large as the frame.
        if function is torch.arange or any(isinstance(each, Value) for each in given):
            return Value.__torch_function__(function, types, arguments, keywords)
        return function(*arguments, **keywords)


def graph() -> Graph:
    assert Recorder.active
    return Recorder.active


def leaves(nested: Any) -> list[Any]:
    found: list[Any] = []
    map_aggregate(nested, found.append)
    return found


def lift(value: Any, dtype: torch.dtype | None = None) -> Value:
    """A real tensor or Python's numbers become a constant of the graph."""
    if isinstance(value, Value):
        return cast(value, dtype or value.dtype)
    return Value(graph().constant(torch.as_tensor(value, dtype=dtype).detach().numpy()))


def nodes(op: str, *inputs: Any, **attributes: Any) -> list[Value]:
    wires = [None if each is None else lift(each).wire for each in inputs]
    return [Value(wire) for wire in graph().add(op, wires, **attributes)]


def node(op: str, *inputs: Any, **attributes: Any) -> Any:
    """Its one result, a `Value`."""
    return nodes(op, *inputs, **attributes)[0]


def cast(value: Value, dtype: torch.dtype) -> Value:
    return value if value.dtype == dtype else node("Cast", value, to=KINDS[dtype])


def alike(*operands: Any) -> list[Value]:
    """In the type that torch would compute with."""
    samples = [
        torch.empty((1,) * min(each.ndim, 1), dtype=each.dtype) if isinstance(each, Value) else each
        for each in operands
    ]
    dtype = reduce(torch.promote_types, (torch.result_type(samples[0], each) for each in samples[1:]), torch.bool)
    return [lift(each, dtype if operands[1:] else None) for each in operands]


def vector(numbers: Sequence[Any], dtype: torch.dtype = torch.int64) -> Value:
    """Of numbers, some of which may be sizes."""
    if not any(isinstance(each, Value) for each in numbers):
        return lift(list(numbers), dtype)
    parts = [
        node("Unsqueeze", lift(each, dtype), [0]) if isinstance(each, Value) else lift([each], dtype)
        for each in numbers
    ]
    return node("Concat", *parts, axis=0) if parts[1:] else parts[0]


def dims_of(sizes: Sequence[Any]) -> Dims:
    return tuple(None if isinstance(each, Value) else each for each in sizes)
