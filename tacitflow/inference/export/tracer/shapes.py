"""Rules for torch's functions that make, cut, join and rearrange tensors."""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import torch

from tacitflow.inference.export.tracer.values import (
    RULES,
    Untraceable,
    Value,
    alike,
    dims_of,
    leaves,
    lift,
    node,
    rule,
    vector,
)
from tacitflow.ops.control import known

END = 2**63 - 1


def view(*names: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """A rule whose result may share its input's memory in torch, so that neither may be written to."""

    def register(function: Callable[..., Value]) -> Callable[..., Value]:
        @rule(*names)
        @wraps(function)
        def viewing(given: Any, *arguments: Any, **keywords: Any) -> Value:
            value = lift(given)
            result = function(value, *arguments, **keywords)
            value.shared = result.shared = True
            return result

        return viewing

    return register


def _is(size: Any, number: int) -> bool:
    return known(size) and size == number


@view("detach", "contiguous")
def same(value: Value, memory_format: Any = None) -> Value:
    return value


@view("getitem")
def index(value: Value, keys: Any) -> Value:
    keys = list(keys) if isinstance(keys, tuple) else [keys]
    if not all(key is None or key is ... or type(key) in (int, slice) for key in keys):
        raise Untraceable("it indexes with a tensor")
    place = next((place for place, key in enumerate(keys) if key is ...), len(keys))
    keys[place : place + 1] = [slice(None)] * (value.ndim - sum(type(key) in (int, slice) for key in keys))
    cuts, dims, taken = [], list(value.dims), [key for key in keys if key is not None]
    for axis, key in enumerate(taken):
        cut = slice(key, key + 1 or None) if type(key) is int else key
        if parts := [each for each in (cut.start, cut.stop, cut.step) if each is not None]:
            start, step = 0 if cut.start is None else cut.start, 1 if cut.step is None else cut.step
            cuts.append((start, END if cut.stop is None else cut.stop, axis, step))
            length = dims[axis]
            dims[axis] = 1 if type(key) is int else len(range(length)[cut]) if length and known(*parts) else None
    if cuts:
        value = node("Slice", value, *map(vector, zip(*cuts, strict=True)), dims=tuple(dims))
    if dropped := [axis for axis, key in enumerate(taken) if type(key) is int]:
        value = node("Squeeze", value, dropped)
    added = [axis for axis, key in enumerate(key for key in keys if type(key) is not int) if key is None]
    return node("Unsqueeze", value, added) if added else value


def _along(value: Value, dim: int, key: Any) -> Value:
    return index(value, (*[slice(None)] * (dim % value.ndim), key))


@rule("narrow")
def narrow(value: Value, dim: int, start: int, length: Any) -> Value:
    start = start + value.shape[dim] if start < 0 else start
    return _along(value, dim, slice(start, start + length))


@rule("split")
def split(value: Value, split_size: Any, dim: int = 0) -> tuple[Value, ...]:
    if isinstance(split_size, int):
        ends = list(range(0, value.shape[dim] + split_size, split_size))
    else:
        ends = [sum(split_size[:place]) for place in range(len(split_size) + 1)]
    return tuple(_along(value, dim, slice(*ends[place : place + 2])) for place in range(len(ends) - 1))


@view("view", "reshape")
def reshape(value: Value, *shape: Any) -> Value:
    sizes = leaves(shape)
    if known(*sizes) and -1 in sizes and None not in value.dims:
        sizes[sizes.index(-1)] = math.prod(value.shape) // -math.prod(sizes)
    return node("Reshape", value, vector(sizes), dims=tuple(None if n == -1 else n for n in dims_of(sizes)))


@rule("flatten")
def flatten(value: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    shape, start, end = value.shape, start_dim % value.ndim, end_dim % value.ndim + 1
    return reshape(value, *shape[:start], math.prod(shape[start + 1 : end], start=shape[start]), *shape[end:])


@rule("unflatten")
def unflatten(value: Value, dim: int, sizes: Sequence[Any]) -> Value:
    shape, dim = value.shape, dim % value.ndim
    given = [each for each in sizes if not _is(each, -1)]
    sizes = [shape[dim] // math.prod(given) if _is(each, -1) else each for each in sizes]
    return reshape(value, *shape[:dim], *sizes, *shape[dim + 1 :])


@view("squeeze")
def squeeze(value: Value, dim: int) -> Value:
    return node("Squeeze", value, [dim]) if value.shape[dim] == 1 else value


@view("permute")
def permute(value: Value, *dims: Any) -> Value:
    return node("Transpose", value, perm=[dim % value.ndim for dim in leaves(dims)])


@rule("transpose")
def transpose(value: Value, dim0: int, dim1: int) -> Value:
    order = list(range(value.ndim))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return permute(value, order)


@view("expand")
def expand(value: Value, *shape: Any) -> Value:
    sizes = leaves(shape)
    own = (None,) * (len(sizes) - value.ndim) + value.dims
    dims = tuple(old if new == -1 else new for old, new in zip(own, dims_of(sizes), strict=True))
    return node("Expand", value, vector([1 if _is(each, -1) else each for each in sizes]), dims=dims)


@rule("cat")
def cat(tensors: Sequence[Any], dim: int = 0) -> Value:
    return node("Concat", *alike(*tensors), axis=dim)


@rule("stack")
def stack(tensors: Sequence[Any], dim: int = 0) -> Value:
    return cat([node("Unsqueeze", each, [dim]) for each in tensors], dim)


@rule("roll")
def roll(value: Value, shifts: int, dims: int) -> Value:
    cut = -shifts % value.shape[dims]
    return cat([_along(value, dims, slice(cut, None)), _along(value, dims, slice(cut))], dims)


@rule("pad")
def pad(image: Value, pad: Sequence[Any], mode: str, value: float | None) -> Value:
    before, after = ([0] * (image.ndim - len(pad) // 2) + list(pad[side::2])[::-1] for side in (0, 1))
    dims = tuple(n + a + b if n and known(a, b) else None for n, a, b in zip(image.dims, before, after, strict=True))
    filling = lift(value or 0, image.dtype)
    mode = {"constant": "constant", "replicate": "edge", "reflect": "reflect"}[mode]
    return node("Pad", image, vector(before + after), filling, mode=mode, dims=dims)


@rule("meshgrid")
def meshgrid(*tensors: Any, indexing: str) -> list[Value]:
    one, two = map(lift, leaves(tensors))
    if indexing == "xy":
        return meshgrid(two, one, indexing="ij")[::-1]
    return [expand(each, one.shape[0], two.shape[0]) for each in (index(one, (..., None)), two)]


@rule("scatter_reduce")
def scatter_reduce(value: Value, dim: int, index: Value, src: Value, reduce: str) -> Value:
    reduction = {"amin": "min", "amax": "max", "sum": "add"}[reduce]
    return node("ScatterElements", value, index, src, axis=dim, reduction=reduction)


@rule("arange")
def arange(*ends: Any, dtype: torch.dtype | None = None, device: Any = None) -> Value:
    start, stop, step = (0, *ends, 1) if len(ends) == 1 else (*ends, 1)[:3]
    return lift(node("Range", *alike(start, stop, step)), dtype)


@rule("tensor")
def tensor(data: Sequence[Any], dtype: torch.dtype, device: Any = None) -> Value:
    return vector(data, dtype)


@rule("new_full")
def new_full(like: Value, size: Sequence[Any], fill_value: Any, dtype: torch.dtype | None = None) -> Value:
    return node("Expand", lift(fill_value, dtype or like.dtype), vector(size), dims=dims_of(size))


RULES |= {
    "size": lambda value, dim=None: value.shape if dim is None else value.shape[dim],
    "dim": lambda value: value.ndim,
    "clone": lambda value: Value(value.wire),
    "unsqueeze": lambda value, dim: index(value, (*[slice(None)] * (dim % (value.ndim + 1)), None)),
    "unbind": lambda value, dim=0: tuple(_along(value, dim, place) for place in range(value.shape[dim])),
    "chunk": lambda value, chunks, dim=0: split(value, -(-value.shape[dim].__index__() // chunks), dim),
    "view_as": lambda value, other: reshape(value, other.shape),
    "expand_as": lambda value, other: expand(value, other.shape),
    "repeat": lambda value, *times: node("Tile", value, leaves(times)),
    "mT": lambda value: transpose(value, -2, -1),
    "T": lambda value: permute(value, *reversed(range(value.ndim))),
    "flip": lambda value, dim: node("Slice", value, [-1], [-END], [dim], [-1], dims=value.dims),
    "gather": lambda value, dim, index: node("GatherElements", value, index, axis=dim, dims=index.dims),
    "new_tensor": lambda like, data: tensor(data, like.dtype),
    "new_zeros": lambda like, *size: new_full(like, leaves(size), 0),
    "new_empty": lambda like, *size: new_full(like, leaves(size), 0),
    "zeros_like": lambda like, dtype=None: new_full(like, like.shape, 0, dtype),
    "full_like": lambda like, fill_value, dtype=None: new_full(like, like.shape, fill_value, dtype),
}
