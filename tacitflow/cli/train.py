"""`tacitflow [FLAGS]`: train."""

from collections.abc import Sequence

from tacitflow.cli.arguments import Parser
from tacitflow.cli.run_flags import add_run_flags, request_from
from tacitflow.trainer.jobs.request import DEFAULT_CONFIG, Request
from tacitflow.trainer.launch.start import launch
from tacitflow.utils.devices import pick_device
from tacitflow.version import __version__


def run(arguments: Sequence[str]) -> None:
    parser = Parser(
        "",
        "Train an optical-flow network without labels. The last line printed is the run folder.",
        "Other commands, each with its own --help: fit, predict, track, evaluate, report, export, submit, segment.",
    )
    add = parser.add_argument
    add("-c", "--config", help=f"a JSON file, or a shipped config's name (default: {DEFAULT_CONFIG})")
    add("--data", metavar="ROOT", help="the folder or URL that holds the data sets (default: data)")
    add("-m", "--model", metavar="WEIGHTS", help="weights to start from; validated before the first step")
    add("--DEBUG", dest="debug", action="store_true", help="a short run through every stage and train set")
    add("--version", action="version", version=__version__)
    add_run_flags(parser, Request.exp_folder)
    options = parser.read(arguments)
    if folder := launch(request_from(options, arguments), pick_device(options.device), options.nproc):
        print(folder)
