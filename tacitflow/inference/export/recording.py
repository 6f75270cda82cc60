"""A network's graph: traced by torch's exporter, and folded by onnxruntime."""

import logging
import sys
import warnings
from contextlib import redirect_stderr
from io import StringIO
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import onnxruntime
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.overrides import TorchFunctionMode

from tacitflow.formats.frames import Size
from tacitflow.inference.estimator import FlowModule
from tacitflow.inference.export.checks import INPUTS, OUTPUT
from tacitflow.inference.export.sizes import AXES, holds_for_any_size
from tacitflow.ops.constants import made_once, one_export
from tacitflow.ops.reference import reference_ops
from tacitflow.utils.collector import collector_paused
from tacitflow.utils.errors import InputError

OPSET = 18
TRACED = (2, 3, 203, 334)  # a batch of frames, which are never read


def for_any_size(module: FlowModule) -> onnx.ModelProto | None:
    """None if the network's work depends on the frames' size."""
    if getattr(module.network, "one_size_only", False):  # which saves a slow trace
        return None
    program = _traced(module, TRACED, [dict.fromkeys(AXES, torch.export.Dim.AUTO)] * 2)
    return _declared(_graph(program), None) if holds_for_any_size(program) else None


def for_one_size(module: FlowModule, size: Size) -> onnx.ModelProto:
    return _declared(_graph(_traced(module, (1, 3, *size), None)), size)


@torch.no_grad()
@collector_paused()
def _traced(module: FlowModule, shape: tuple[int, ...], dynamic_shapes: Any) -> ExportedProgram:
    frames = torch.zeros(shape), torch.zeros(shape)
    with reference_ops(), one_export(), _Shortcuts():
        try:
            with redirect_stderr(StringIO()):  # where it fails, torch prints the whole graph
                return torch.export.export(module, frames, dynamic_shapes=dynamic_shapes)
        except GuardOnDataDependentSymNode as error:
            raise InputError("This model branches on what the frames show, which a graph cannot follow.") from error


@torch.no_grad()
@collector_paused()
def _graph(traced: ExportedProgram) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists optional packages that it did not find
    for each in traced.graph.find_nodes(op="call_function", target=torch.ops.aten.slice.Tensor):
        if each.args[2:] == (0, sys.maxsize):  # an index's bare colon, which is slow to trace again
            each.replace_all_uses_with(each.args[0])
            traced.graph.erase_node(each)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            traced, input_names=INPUTS, output_names=[OUTPUT], opset_version=OPSET, optimize=False, verbose=False
        )
    assert program
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    return _folded(program.model_proto)


def _folded(model: onnx.ModelProto) -> onnx.ModelProto:
    """Without constant and idle nodes. torch's optimizer takes minutes for that. This level keeps to standard ONNX."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = 3  # it warns of each node that it can fold only in a later round
    with TemporaryDirectory() as folder:
        options.optimized_model_filepath = f"{folder}/model.onnx"
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        folded = onnx.load(options.optimized_model_filepath)
    del folded.opset_import[:]  # onnxruntime lists all its own
    folded.opset_import.extend(model.opset_import)
    return folded


class _Shortcuts(TorchFunctionMode):
    """Gives some of torch's functions a form that is quicker to trace, or to run in onnxruntime."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function is Tensor.detach or (function is Tensor.to and arguments[1:] == (arguments[0].dtype,)):
            return arguments[0]
        return SHORTCUTS.get(function, function)(*arguments, **keywords or {})


def _sampling_node(image: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool | None) -> Tensor:
    """torch would find its size by tracing a hundred smaller operations."""
    if (mode, padding_mode) == ("bilinear", "border") and not align_corners:  # onnxruntime is far faster with zeros
        shares = _inner_shares(image.shape[3], image.shape[2])
        image, grid, padding_mode = F.pad(image, [1] * 4, "replicate"), grid.clamp(-1, 1) * shares, "zeros"
    keys: dict[str, Any] = {"mode": mode, "padding_mode": padding_mode, "align_corners": int(bool(align_corners))}
    shape = (*image.shape[:2], *grid.shape[1:3])
    return torch.onnx.ops.symbolic("GridSample", (image, grid), keys, dtype=image.dtype, shape=shape, version=OPSET)


@made_once(1)
def _inner_shares(*sides: int) -> Tensor:
    """Of each side, once it has another pixel at both ends."""
    return torch.cat([torch.ones(1) * side / (side + 2) for side in sides])


SHORTCUTS: dict[Any, Any] = {F.grid_sample: _sampling_node, Tensor.square: lambda values: values * values}


def _declared(model: onnx.ModelProto, size: Size | None) -> onnx.ModelProto:
    for value, channels in zip((*model.graph.input, *model.graph.output), (3, 3, 2), strict=True):
        shape = (1, channels, *size) if size else ("batch", channels, "height", "width")
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape))
    return model
