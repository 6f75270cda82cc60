"""`tacitflow export -o MODEL.onnx`: a model for other runtimes."""

import logging
from collections.abc import Sequence

from tacitflow import storage
from tacitflow.cli.arguments import Parser, footage_from, size, weights_from
from tacitflow.config.section import Shape
from tacitflow.datasets.synthetic.scenes import Scene, ScenesConfig
from tacitflow.formats.frames import resize_frame, show_size
from tacitflow.inference.estimator import load
from tacitflow.inference.export import to_onnx
from tacitflow.storage.clashes import check_outputs
from tacitflow.utils.errors import InputError

log = logging.getLogger(__name__)

USUAL_SIZE: Shape = (480, 640)


def run(arguments: Sequence[str]) -> None:
    parser = Parser("export", "Write a model as ONNX, for frames of one size, and check it in onnxruntime.")
    add = parser.add_argument
    parser.add_weights_flag()
    parser.add_preset_flag()
    add("-o", "--out", default="tacitflow.onnx", help="the file or URL to write (default: %(default)s)")
    add("--size", type=size, help="HEIGHTxWIDTH of the frames (default: as in --like, as validated, or 480x640)")
    add("--like", nargs="+", metavar="FOOTAGE", help="take the size from this footage, and check on its first pair")
    add("--overwrite", action="store_true", help="replace the file if it exists")
    parser.add_footage_flags()
    options = parser.read(arguments)

    clips = footage_from(options.like, options).clips if options.like else []
    check_outputs([options.out], [weights_from(options), *(url for clip in clips for url in clip.files)])
    if storage.exists(options.out) and not (options.overwrite and storage.is_file(options.out)):
        raise InputError(f"{options.out} exists; choose another -o, or add --overwrite.")
    module = load(options.model, device="cpu", preset=options.preset).module
    if module.needs_segments:
        raise InputError(
            f"{options.model} needs segments, and the graph takes only frames; export a model without them."
        )
    if clips:
        clip = clips[0]
        first, second = next(clip.pairs(clip.starts(1)[:1], 1))
        shape = first.shape[:2]
    else:
        first, second = Scene(ScenesConfig(size=(240, 320)), "export", 0).frames()
        shape = module.size or USUAL_SIZE
    shape = shape if options.size in (None, "native") else options.size
    content, difference = to_onnx(module, resize_frame(first, shape), resize_frame(second, shape))
    storage.write(options.out, content)
    log.info("For frames of %s; onnxruntime and torch differ by %.1e px on average.", show_size(shape), difference)
    print(storage.absolute(options.out))
