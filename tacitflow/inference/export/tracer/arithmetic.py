"""Rules for torch's functions of each element, and for its reductions."""

import math
from collections import namedtuple
from functools import partial
from typing import Any

import torch

from tacitflow.inference.export.tracer.values import (
    RULES,
    Untraceable,
    Value,
    alike,
    cast,
    dims_of,
    lift,
    node,
    nodes,
    rule,
    vector,
)

Picked = namedtuple("Picked", ["values", "indices"])


def _real(value: Value) -> Value:
    return value if value.dtype.is_floating_point else cast(value, torch.float32)


def _of_reals(op: str, value: Value) -> Value:
    return node(op, _real(value))


def _of_two(op: str, one: Any, two: Any) -> Value:
    return node(op, *alike(one, two))


RULES |= {op.lower(): partial(_of_reals, op) for op in ("Sqrt", "Log", "Exp", "Tanh", "Sigmoid", "Asinh", "Floor")}
RULES |= {name: partial(node, op) for name, op in {"neg": "Neg", "abs": "Abs", "invert": "Not"}.items()}
RULES |= {
    name: partial(_of_two, op)
    for op, names in {
        "Mul": "mul",
        "Mod": "mod remainder",
        "Pow": "pow",
        "And": "and",
        "Or": "or",
        "Max": "maximum sym_max",
        "Min": "minimum sym_min",
        "Less": "lt",
        "LessOrEqual": "le",
        "Greater": "gt",
        "GreaterOrEqual": "ge",
        "Equal": "eq",
        "MatMul": "matmul",
    }.items()
    for name in names.split()
}


@rule("add")
def add(one: Any, two: Any, *, alpha: float = 1) -> Value:
    return _of_two("Add", one, two if alpha == 1 else alpha * two)


@rule("sub")
def sub(one: Any, two: Any, *, alpha: float = 1) -> Value:
    return _of_two("Sub", one, two if alpha == 1 else alpha * two)


@rule("div", "truediv")
def divide(one: Any, two: Any) -> Value:
    return node("Div", *map(_real, alike(one, two)))


@rule("floordiv")
def floor_divide(one: Any, two: Any) -> Value:
    one, two = alike(one, two)
    return (one / two).floor() if one.dtype.is_floating_point else node("Div", one - one % two, two)  # Div truncates


@rule("where")
def where(condition: Any, one: Any, other: Any) -> Value:
    return node("Where", condition, *alike(one, other))


@rule("clamp")
def clamp(value: Value, min: Any = None, max: Any = None) -> Value:
    value = value if min is None else _of_two("Max", value, min)
    return value if max is None else _of_two("Min", value, max)


@rule("nan_to_num")
def nan_to_num(value: Value, nan: float = 0) -> Value:
    most = torch.finfo(value.dtype).max
    return clamp(where(node("IsNaN", value), nan, value), -most, most)


@rule("to")
def to(value: Value, dtype: Any) -> Value:
    return value if dtype == value.device else cast(value, dtype)


RULES |= {
    "ne": lambda one, two: node("Not", _of_two("Equal", one, two)),
    "square": lambda value: value * value,
    "rsqrt": lambda value: node("Reciprocal", value.sqrt()),
    "exp2": lambda value: (value * math.log(2)).exp(),
    "log1p": lambda value: (value + 1).log(),
    "rshift": lambda value, bits: value // 2**bits,
    "lerp": lambda start, end, weight: start + weight * (end - start),
    "addcmul": lambda start, one, two, value=1: add(start, one * two, alpha=value),
    "masked_fill": lambda values, mask, value: where(mask, value, values),
    "Tensor.where": lambda one, condition, other: where(condition, one, other),
    "softmax": lambda value, dim: node("Softmax", value, axis=dim),
    "long": lambda value: cast(value, torch.int64),
    "float": lambda value: cast(value, torch.float32),
}


def _reduce(op: str, value: Value, dim: Any = None, keepdim: bool = False) -> Value:
    axes = range(value.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    value = cast(value, torch.int64) if value.dtype == torch.bool and op == "ReduceSum" else value
    # Axis by axis, as onnxruntime's one running sum would drift over the pixels of a large frame.
    for axis in sorted((axis % value.ndim for axis in axes), reverse=True):
        value = node(op, value, [axis], keepdims=int(keepdim))
    return value


def _place(op: str, value: Value, dim: int, keepdim: bool = False) -> Value:
    return node(op, value, axis=dim, keepdims=int(keepdim))


def _pick(which: str, value: Value, dim: int, keepdim: bool = False) -> Picked:
    if not isinstance(dim, int):
        raise Untraceable(f"it uses {which.lower()} on two tensors")
    return Picked(_reduce(f"Reduce{which}", value, dim, keepdim), _place(f"Arg{which}", value, dim, keepdim))


RULES |= {
    "sum": partial(_reduce, "ReduceSum"),
    "mean": partial(_reduce, "ReduceMean"),
    "amax": partial(_reduce, "ReduceMax"),
    "amin": partial(_reduce, "ReduceMin"),
    "argmax": partial(_place, "ArgMax"),
    "argmin": partial(_place, "ArgMin"),
    "max": partial(_pick, "Max"),
    "min": partial(_pick, "Min"),
    "all": lambda value, dim, keepdim=False: (~value).sum(dim, keepdim) == 0,
    "Tensor.norm": lambda value, *, dim, keepdim=False: value.square().sum(dim, keepdim).sqrt(),
}


@rule("normalize")
def normalize(value: Value, p: float, dim: int, eps: float, out: None) -> Value:
    return value / ((value.abs() ** p).sum(dim, True) ** (1 / p)).clamp(eps)


@rule("topk")
def topk(value: Value, k: Any) -> Picked:
    return Picked(*nodes("TopK", value, vector([k]), outputs=2, dims=value.dims[:-1] + dims_of([k])))


@rule("baddbmm")
def baddbmm(start: Any, one: Any, two: Any, *, alpha: float = 1) -> Value:
    return add(start, lift(one) @ two, alpha=alpha)
