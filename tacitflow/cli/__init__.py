"""The command line. With no command word, it trains."""

import os
import sys
from collections.abc import Sequence

import cv2
import torch

from tacitflow.cli import evaluate, export, fit, predict, report, segment, submit, track, train
from tacitflow.utils.console import show_log
from tacitflow.utils.errors import CommandError, InputError, Interrupted, suggest

COMMANDS = {
    command.__name__.rpartition(".")[2]: command.run
    for command in (train, fit, predict, track, evaluate, report, export, submit, segment)
}
OUT_OF_MEMORY = (
    "There is not enough memory for frames of this size; crop them, scale them down, or train with a smaller batch."
)


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    word = arguments.pop(0) if arguments and not arguments[0].startswith("-") else "train"
    show_log()
    try:
        if word not in COMMANDS:
            raise InputError(f"There is no command '{word}'; {suggest(word, COMMANDS)}")
        COMMANDS[word](arguments)
    except CommandError as error:
        if not isinstance(error, Interrupted):
            print(f"error: {error}", file=sys.stderr)
        elif os.environ.get("RANK", "0") == "0":
            print(error, file=sys.stderr)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
    except (MemoryError, RuntimeError, cv2.error) as error:
        if not _is_out_of_memory(error):
            raise
        print(f"error: {OUT_OF_MEMORY}", file=sys.stderr)
        sys.exit(InputError.exit_code)


def _is_out_of_memory(error: Exception) -> bool:
    """On a CPU, torch and OpenCV have no class of error for it."""
    words = ("can't allocate memory", "bad_alloc", "Insufficient memory", "MPS backend out of memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(each in str(error) for each in words)
