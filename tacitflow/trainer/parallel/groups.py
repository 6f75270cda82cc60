"""A rank's device, and its process group."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from uuid import uuid4

import torch
import torch.distributed as dist

# DDP imports this later on. Its default arguments would then hold on to the process group, whose threads would
# outlive `destroy_process_group` and now and then abort the interpreter as it exits.
import torch.distributed.nn

from tacitflow.config.schema import ParallelConfig
from tacitflow.utils.console import show_log
from tacitflow.utils.errors import InputError, TrainingStopped
from tacitflow.utils.ranks import Ranks

PATIENCE = timedelta(seconds=ParallelConfig().timeout)  # until the config is known


def check_devices(device: torch.device, processes: int) -> None:
    gpus = torch.cuda.device_count() if device == torch.device("cuda") else 1
    if device.type != "cpu" and processes > gpus:
        raise InputError(
            f"{processes} processes need a GPU each, but the device {device} has {gpus}; "
            "lower --nproc or parallel.tensor."
        )


def own_device(device: torch.device, local_rank: int) -> torch.device:
    if device.type != "cuda":
        return device
    device = torch.device("cuda", local_rank if device.index is None else device.index)
    torch.cuda.set_device(device)
    return device


@contextmanager
def process_group(ranks: Ranks, store: dist.Store) -> Iterator[None]:
    backend = "cpu:gloo,cuda:nccl" if ranks.device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, timeout=PATIENCE, world_size=ranks.count, rank=ranks.rank)
    show_log(ranks.leads)
    try:
        yield
    finally:
        gc.collect()  # cycles of dead objects may hold on to the group, and so to its threads
        dist.destroy_process_group()


def fresh_store(store: dist.Store, ranks: Ranks) -> dist.Store:
    """A part of torchrun's store that no earlier attempt has used, for there the ranks would find dead addresses.

    Nodes count restarts differently, so the leading rank makes up a name, and hands it to each rank's own ticket.
    """
    ticket, deadline = uuid4().hex, time.monotonic() + PATIENCE.total_seconds()
    if not ranks.leads:
        store.set(f"ticket of {ranks.rank}", ticket)
        ticket = store.get(ticket).decode()
    store.add(f"{ticket} came", 1)
    while ranks.leads and store.add(f"{ticket} came", 0) < ranks.count:
        if time.monotonic() > deadline:
            raise TrainingStopped(f"Not all of the {ranks.count} processes have started.")
        for rank in range(1, ranks.count):
            store.set(store.get(f"ticket of {rank}").decode(), ticket)
        time.sleep(0.05)
    return dist.PrefixStore(ticket, store)
