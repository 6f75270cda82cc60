"""Whether a program that torch has traced at one size holds at all others.

torch notes every condition on the sizes that a trace has relied on. Its own proof refuses any network that halves an
image, because it counts the conditions on how tensors lie in memory, which mean nothing to ONNX.
"""

from pathlib import Path

import torch
from torch.export import ExportedProgram

from tacitflow.ops.sizes import known

AXES = (0, 2, 3)  # of a batch of frames
# None is small: there torch treats a side of 1 apart, and the graph itself is run.
PROBED = ((2, 257, 391), (3, 480, 640), (2, 1080, 1920), (2, 4096, 300), (16, 4321, 7680))
TORCH, EXPORT = Path(torch.__file__).parent, Path(__file__).parent  # we pass each call on to torch from this folder
LAYOUT = TORCH / "_prims_common"


def holds_for_any_size(program: ExportedProgram) -> bool:
    """The network's own code must rely on no condition. Those of torch's operations must hold at the probed sizes."""
    frames = program.graph.find_nodes(op="placeholder")[-1].meta["val"]
    sizes = frames.fake_mode.shape_env
    symbols = [None if known(frames.shape[axis]) else frames.shape[axis].node.expr for axis in AXES]
    if not all(each is not None and each.is_Symbol for each in symbols):
        return False
    for guard in sizes.guards:
        condition, folders = sizes.replace(guard.expr), Path(guard.sloc.framework_loc.filename).parents
        if LAYOUT in folders or not condition.free_symbols:
            continue
        if TORCH not in folders and EXPORT not in folders:
            return False
        if not all(condition.subs(zip(symbols, size, strict=True)) for size in PROBED):
            return False
    return True
