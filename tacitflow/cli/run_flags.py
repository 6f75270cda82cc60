"""The flags of the commands that train."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from tacitflow.cli.arguments import Parser, count
from tacitflow.trainer.jobs.request import DEFAULT_CONFIG, Request


def add_training_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("-c", "--config", help=f"a JSON file, or a shipped config's name (default: {DEFAULT_CONFIG})")
    add("--data", metavar="ROOT", help="the folder or URL that holds the data sets (default: data)")
    add("-m", "--model", metavar="WEIGHTS", help="weights to start from; validated before the first step")
    add("--DEBUG", dest="debug", action="store_true", help="a short run through every stage and train set")
    add_run_flags(parser, Request.exp_folder)


def add_run_flags(parser: Parser, group: str) -> None:
    add = parser.add_argument_group("the run").add_argument
    add("--set", dest="settings", action="append", default=[], metavar="KEY=VALUE", help="change a config key")
    add("--segments", metavar="URL", help="a folder that tacitflow segment wrote; or classical, to make them now")
    add("--seed", type=int, help="replaces the config's seed")
    add("--nproc", "--n_gpu", type=count, metavar="N", help="processes to share the batch (default: the GPUs, or 1)")
    add("--out", default=Request.out, metavar="URL", help="the output root (default: %(default)s)")
    add("--exp_folder", default=group, help="the group folder under it (default: %(default)s)")
    add("-n", "--name", help="the last part of the run folder's name")
    add("--run-dir", metavar="URL", help="exactly this run folder; resumed if it holds a run")
    add("-r", "--resume", metavar="RUN", help="go on with a run; with -c, --set or --checkpoint, fork it")
    add("--dry-run", action="store_true", help="time one step of every stage, and write nothing")
    add("--profile", action="store_true", help="write a trace of a few steps of each stage into the run folder")
    add("--checkpoint", metavar="WHICH", help="where to fork: a step, best, last, or stageN for just before it")


def request_from(options: argparse.Namespace, command: Sequence[str], **more: Any) -> Request:
    given = {field.name: getattr(options, field.name) for field in fields(Request) if field.name in options}
    return Request(**given | more, command=[sys.argv[0], *command])
