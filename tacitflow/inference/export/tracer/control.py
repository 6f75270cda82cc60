"""Rules for `ops.control`: ONNX's If and Loop."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnx import TensorProto
from torch.fx.node import map_aggregate

from tacitflow.inference.export.tracer.graph import Body, Wire
from tacitflow.inference.export.tracer.values import Untraceable, Value, graph, leaves, lift, node, rule
from tacitflow.ops.control import Plan


def _wires(carried: Any) -> list[Wire]:
    return [lift(each).wire for each in leaves(carried)]


def _like(carried: Any, wires: Sequence[Wire]) -> Any:
    values: Any = map(Value, wires)
    return map_aggregate(carried, lambda _: next(values))


def _common(one: Wire, two: Wire) -> Wire:
    return graph().wire(one.kind, [a if a == b else None for a, b in zip(one.dims, two.dims, strict=True)])


@rule("control.either")
def either(condition: Value, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
    bodies, ends = (Body(), Body()), []
    for body, branch in zip(bodies, (yes, no), strict=True):
        with graph().inside(body):
            ends.append(_wires(result := branch()))
    differing = [pair for pair in zip(*ends, strict=True) if pair[0] != pair[1]]  # the rest is not worth a copy
    outputs = {pair: _common(*pair) for pair in differing}
    one, two = (graph().close(body, [], [pair[side] for pair in outputs]) for side, body in enumerate(bodies))
    graph().add_control(
        "If", [lift(condition, torch.bool).wire], list(outputs.values()), then_branch=one, else_branch=two
    )
    return _like(result, [outputs.get(pair, pair[0]) for pair in zip(*ends, strict=True)])


def loop(times: Any, step: Callable[[Value, Any], tuple[Any, Any]], carried: Any) -> tuple[Any, Any]:
    """`step` takes its number and what is carried. It gives that anew, and results, which come back stacked."""
    body, starts = Body(), _wires(carried)
    number, going = graph().wire(TensorProto.INT64, ()), graph().wire(TensorProto.BOOL, ())
    inputs = [graph().wire(each.kind, each.dims) for each in starts]
    with graph().inside(body):
        after, results = step(Value(number), _like(carried, inputs))
    ends, stacked = _wires(after), [graph().wire(each.kind, (None, *each.dims)) for each in _wires(results)]
    outputs = [_common(start, end) for start, end in zip(starts, ends, strict=True)]
    if [each.dims for each in outputs] != [each.dims for each in starts]:
        raise Untraceable("a loop changes a length that was fixed before it")
    closed = graph().close(body, [number, going, *inputs], [going, *ends, *_wires(results)])
    graph().add_control("Loop", [lift(times).wire, lift(True).wire, *starts], [*outputs, *stacked], body=closed)
    return _like(carried, outputs), _like(results, stacked)


@rule("control.repeated")
def repeated(times: Value, step: Callable[[Any], Any], carried: Any) -> Any:
    return loop(times, lambda _, now: (step(now), ()), carried)[0]


@rule("control.folded")
def folded(key: Value, plan: Plan, step: Callable[[Any, Any], Any]) -> Any:
    """The graph holds every key's rows as a table. A key that it does not hold is an error of the runtime."""
    kinds: dict[tuple[Any, ...], int] = {}
    numbers = [kinds.setdefault(tuple(plan.rows(each)), len(kinds)) for each in plan.keys]
    kind = node("Gather", [len(kinds)] * plan.keys.start + numbers, key)
    start, end = plan.apart
    if min(map(len, kinds)) < start + end:
        raise Untraceable("it makes too few passes on small frames")

    def row(among: Sequence[Any], place: Value) -> Any:
        """A field that is the same in all of them stays a number, so that its branches need no nodes."""
        columns = zip(*among, strict=True)
        return type(among[0])(*(each[0] if len(set(each)) == 1 else node("Gather", each, place) for each in columns))

    carried, middles = None, [rows[start : len(rows) - end] for rows in kinds]
    for place in range(start):
        carried = step(row([rows[place] for rows in kinds], kind), carried)
    if middle := [each for rows in middles for each in rows]:
        counts = torch.tensor([len(rows) for rows in middles])
        times, first = (node("Gather", each, kind) for each in (counts, counts.cumsum(0) - counts))
        carried = loop(times, lambda number, now: (step(row(middle, first + number), now), ()), carried)[0]
    for place in range(-end, 0):
        carried = step(row([rows[place] for rows in kinds], kind), carried)
    return carried
