"""How far a graph's flow in onnxruntime is from the network's own."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tacitflow.datasets.synthetic.scenes import Scene, ScenesConfig
from tacitflow.formats.frames import Size, resize_frame, to_tensor

INPUTS, OUTPUT = ("frame1", "frame2"), "flow"

Pair = Sequence[Tensor]  # two batches of frames


def as_batches(pairs: Sequence[Sequence[np.ndarray]], size: Size) -> Pair:
    return [torch.stack([to_tensor(resize_frame(pair[place], size)) for pair in pairs]) for place in (0, 1)]


def generated_pairs(size: Size, count: int) -> Pair:
    return as_batches([Scene(ScenesConfig(size=(240, 320)), "export", n).frames() for n in range(count)], size)


@torch.no_grad()
def difference(graph: bytes, module: nn.Module, pairs: Sequence[Pair]) -> float:
    """In px, on average over the pair in which it is largest."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session, means = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"]), []
    for pair in pairs:
        (flow,) = session.run([OUTPUT], {name: frames.numpy() for name, frames in zip(INPUTS, pair, strict=True)})
        means.append(np.linalg.norm(flow - module(*pair).numpy(), axis=1).mean(axis=(1, 2)).max())
    return float(np.max(means))
