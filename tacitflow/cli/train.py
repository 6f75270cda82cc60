"""`tacitflow [FLAGS]`: train."""

from collections.abc import Sequence

from tacitflow.cli.arguments import Parser
from tacitflow.cli.run_flags import add_training_flags, request_from
from tacitflow.trainer.launch.start import launch
from tacitflow.utils.devices import pick_device
from tacitflow.version import __version__


def run(arguments: Sequence[str]) -> None:
    parser = Parser(
        "",
        "Train an optical-flow network without labels. The last line printed is the run folder.",
        "Other commands, each with its --help: check, fit, predict, track, evaluate, report, export, submit, segment.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    add_training_flags(parser)
    options = parser.read(arguments)
    if folder := launch(request_from(options, arguments), pick_device(options.device), options.nproc):
        print(folder)
