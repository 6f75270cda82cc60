"""This process's place among those of a run, and the few things that they do together."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from tacitflow.utils.devices import usable_cores
from tacitflow.utils.errors import CommandError

Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1
    on_this_machine: int = 1
    tensor: int = 1  # so many ranks in a row work on the same samples

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def data_rank(self) -> int:
        return self.rank // self.tensor

    @property
    def data_count(self) -> int:
        return self.count // self.tensor

    def share_of_workers(self, workers: int) -> int:
        """This rank's part of the run's loader workers, up to its part of the cores."""
        return min(-(-workers // self.count), max(usable_cores() // self.on_this_machine, 1))

    def set_timeout(self, seconds: float) -> None:
        """How long a rank waits for the others from now on."""
        if dist.group.WORLD:
            dist.group.WORLD.set_timeout(timedelta(seconds=seconds))

    def sum(self, tensor: Tensor) -> Tensor:
        if self.count > 1:
            dist.all_reduce(tensor)
        return tensor

    def max(self, tensor: Tensor) -> Tensor:
        if self.count > 1:
            dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, on every rank."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        dist.all_gather_object(values, value)
        return values

    def gather_slots(self, rows: Tensor) -> Tensor:
        """From a row for each of this rank's samples, one for each slot of the global batch. The host does not wait."""
        if self.count == 1:
            return rows
        parts = rows.new_empty(self.count, *rows.shape)
        dist.all_gather(list(parts), rows)
        return parts[:: self.tensor].transpose(0, 1).flatten(0, 1)  # the ranks take slots in turn

    def broadcast(self, value: Any) -> Any:
        """The leading rank's value, on every rank."""
        values = [value]
        if self.count > 1:
            dist.broadcast_object_list(values, src=0)
        return values[0]

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """A `CommandError` in this block on any rank is raised on all. The block must not talk to the other ranks."""
        own = None
        try:
            yield
        except CommandError as error:
            own = error
        if first := next(filter(None, self.gather(own)), None):
            raise own or first
