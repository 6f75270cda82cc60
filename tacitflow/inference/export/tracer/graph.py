"""ONNX nodes as they are recorded, in a graph and in the bodies of its branches and loops."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.shape_inference import infer_node_outputs

OPSET = 18

Dims = tuple[int | None, ...]  # None where the length is not known beforehand


class Wire(NamedTuple):
    """A tensor of the graph."""

    name: str
    kind: int  # of its elements, as in `onnx.TensorProto`
    dims: Dims

    @property
    def type(self) -> onnx.TypeProto:
        return helper.make_tensor_type_proto(self.kind, self.dims)


class Body:
    def __init__(self) -> None:
        self.nodes: list[tuple[onnx.NodeProto, set[str]]] = []  # each with all the names that it reads
        self.results: dict[object, list[Wire]] = {}  # so that nothing is computed twice


class Graph:
    def __init__(self) -> None:
        self._bodies, self._numbers = [Body()], count()
        self._constants: dict[object, Wire] = {}
        self._tensors: dict[str, onnx.TensorProto] = {}

    @property
    def depth(self) -> int:
        return len(self._bodies)

    def wire(self, kind: int, dims: Sequence[int | None]) -> Wire:
        return Wire(f"t{next(self._numbers)}", kind, tuple(dims))

    def constant(self, array: np.ndarray) -> Wire:
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            wire = self._constants[key] = self.wire(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            self._tensors[wire.name] = numpy_helper.from_array(array, wire.name)
        return self._constants[key]

    def add(
        self, op: str, inputs: Sequence[Wire | None], outputs: int = 1, dims: Dims | None = None, **attributes: Any
    ) -> list[Wire]:
        """ONNX works out the results' types and shapes. Where sizes are inputs, only the caller knows the `dims`."""
        names = [each.name if each else "" for each in inputs]
        key = (op, *names, outputs, repr(attributes))
        # onnxruntime prints a warning for a body that reads both a tensor and a slice of it from outside.
        for body in self._bodies[-1:] if op == "Slice" else self._bodies:
            if key in body.results:
                return body.results[key]
        node = helper.make_node(op, names, [f"t{next(self._numbers)}" for _ in range(outputs)], **attributes)
        types = {each.name: each.type for each in inputs if each}
        given = {each.name: self._tensors[each.name] for each in inputs if each and self._is_setting(each)}
        found = infer_node_outputs(onnx.defs.get_schema(op, OPSET), node, types, given)
        results = []
        for name in node.output:
            own = found[name].tensor_type
            assert dims is not None or own.HasField("shape"), op
            lengths = tuple(each.dim_value if each.HasField("dim_value") else None for each in own.shape.dim)
            results.append(Wire(name, own.elem_type, lengths if dims is None else dims))
        self._bodies[-1].nodes.append((node, set(names)))
        self._bodies[-1].results[key] = results
        return results

    def _is_setting(self, wire: Wire) -> bool:
        return len(wire.dims) < 2 and wire.name in self._tensors

    @contextmanager
    def inside(self, body: Body) -> Iterator[None]:
        self._bodies.append(body)
        try:
            yield
        finally:
            self._bodies.pop()

    def add_control(
        self, op: str, inputs: Sequence[Wire | None], outputs: Sequence[Wire], **bodies: onnx.GraphProto
    ) -> None:
        names = [each.name if each else "" for each in inputs]
        node = helper.make_node(op, names, [each.name for each in outputs], **dict[str, Any](bodies))
        self._bodies[-1].nodes.append((node, _reads(node)))

    def close(self, body: Body, inputs: Sequence[Wire], outputs: Sequence[Wire]) -> onnx.GraphProto:
        """With only the nodes that the outputs need."""
        needed, nodes = {each.name for each in outputs}, []
        for node, reads in reversed(body.nodes):
            if needed.intersection(node.output):
                needed |= reads
                nodes.append(node)
        own = [self.wire(each.kind, each.dims) for each in outputs]  # a body may not return an outer name, or one twice
        ends = [helper.make_node("Identity", [old.name], [new.name]) for old, new in zip(outputs, own, strict=True)]
        ins, outs = ([helper.make_value_info(each.name, each.type) for each in wires] for wires in (inputs, own))
        return helper.make_graph([*reversed(nodes), *ends], f"body{next(self._numbers)}", ins, outs)

    def model(self, inputs: Sequence[Wire], output: Wire, name: str) -> onnx.ModelProto:
        graph = self.close(self._bodies[0], inputs, [output])
        graph.name, graph.output[0].name, graph.node[-1].output[0] = "tacitflow", name, name
        needed = set().union(*map(_reads, graph.node))
        graph.initializer.extend(tensor for key, tensor in self._tensors.items() if key in needed)
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])


def _reads(node: onnx.NodeProto) -> set[str]:
    return set(node.input).union(*(_reads(inner) for each in node.attribute for inner in each.g.node))
