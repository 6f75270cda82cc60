"""Loggers that plug-ins register, to send a run's figures to another tool."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tacitflow.utils.errors import InputError

log = logging.getLogger(__name__)


class Logger:
    """One is made on the first rank, each time that a run starts or resumes. Every hook may be left out."""

    def start(self, folder: str, config: dict[str, Any], step: int) -> None:
        """`step` steps are done already."""

    def metrics(self, step: int, values: dict[str, float]) -> None:
        """A line of `metrics.jsonl`."""

    def picture(self, step: int, name: str, image: np.ndarray) -> None:
        """H x W x 3 bytes, RGB."""

    def finish(self, error: BaseException | None) -> None:
        """With what has stopped the run, if it is not complete."""


Kind = TypeVar("Kind", bound=type[Logger])

LOGGERS: dict[str, type[Logger]] = {}


def register_logger(name: str) -> Callable[[Kind], Kind]:
    """A decorator for a subclass of `Logger`. Every run that has the plug-in uses it."""

    def add(kind: Kind) -> Kind:
        if name in LOGGERS:
            raise InputError(f"A logger named '{name}' is registered already; choose another name.")
        if not (isinstance(kind, type) and issubclass(kind, Logger)):
            raise InputError(f"The logger {name} must be a subclass of Logger.")
        LOGGERS[name] = kind
        return kind

    return add


class Loggers:
    """All that are registered. One that cannot start stops the run, but a later failure costs only its own records."""

    def __init__(self, folder: str, config: dict[str, Any], step: int) -> None:
        self.each, self.failing = {name: kind() for name, kind in LOGGERS.items()}, set[tuple[str, str]]()
        for logger in self.each.values():
            logger.start(folder, config, step)

    def call(self, hook: str, *arguments: Any) -> None:
        for name, logger in self.each.items():
            try:
                getattr(logger, hook)(*arguments)
                self.failing.discard((name, hook))
            except Exception as error:
                if (name, hook) not in self.failing:
                    log.warning("The logger %s has failed in %s (%r); training goes on.", name, hook, error)
                self.failing.add((name, hook))
