"""`tacitflow check [FLAGS]`: try a training run's config on this machine."""

from collections.abc import Sequence

from tacitflow.cli.arguments import Parser
from tacitflow.cli.run_flags import add_training_flags, request_from
from tacitflow.trainer.launch.start import launch
from tacitflow.utils.devices import pick_device


def run(arguments: Sequence[str]) -> None:
    parser = Parser(
        "check",
        "Try every stage of a training run for a few steps, compare it with the references, and time it. "
        "It takes the run's flags, and writes nothing. The exit code is 1 if a check fails.",
    )
    add_training_flags(parser)
    options = parser.read(arguments)
    request = request_from(options, ["check", *arguments], dry_run=True, check=True, profile=False)
    launch(request, pick_device(options.device), options.nproc)
