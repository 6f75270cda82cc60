"""Starting a job's processes: one, several on this machine, or those that torchrun has started."""

import os
import platform
import shlex
from contextlib import ExitStack
from dataclasses import replace

import torch
import torch.distributed as dist

from tacitflow.trainer.jobs.job import prepare_job
from tacitflow.trainer.jobs.request import Request
from tacitflow.trainer.launch.nodes import check_nodes
from tacitflow.trainer.launch.spawning import run_rank, spawn
from tacitflow.trainer.parallel.groups import PATIENCE, check_devices, fresh_store, own_device, process_group
from tacitflow.utils.console import log
from tacitflow.utils.errors import CommandError, InputError
from tacitflow.utils.ranks import Ranks


def launch(request: Request, device: torch.device, processes: int | None) -> str | None:
    """Train, and return the run folder; None for a dry run, and on torchrun's ranks other than the first."""
    if platform.system() == "Windows":
        log.warning(
            "Training is not supported on Windows, where a crash can damage a saved file, and several GPUs and "
            "parallel.offload do not work; train under WSL 2 instead."
        )
    if dist.is_torchelastic_launched():
        return _join_torchrun(request, device, processes)
    check_devices(device, processes or 1)
    with ExitStack() as stack:
        job = prepare_job(request, device, processes, stack)
        try:
            if job.processes > 1:
                spawn(job, device)
            else:
                ranks = Ranks(own_device(device, 0))
                if job.config.parallel.offload:  # FSDP does the offloading, and needs a group
                    stack.enter_context(process_group(ranks, dist.HashStore()))
                run_rank(job, ranks)
        except KeyboardInterrupt:
            if not job.dry:
                log.warning("%s", job.how_to_go_on)
            raise
    return None if job.dry else job.folder.url


def _join_torchrun(request: Request, device: torch.device, processes: int | None) -> str | None:
    store, rank, count = next(dist.rendezvous("env://", timeout=PATIENCE))
    local_rank, local_count = (int(os.environ[name]) for name in ("LOCAL_RANK", "LOCAL_WORLD_SIZE"))
    if processes not in (None, count):
        raise InputError(f"torchrun started {count} processes, but --nproc asks for {processes}; leave --nproc out.")
    check_devices(device, local_count)
    ranks = Ranks(own_device(device, local_rank), rank, count, local_count)
    with process_group(ranks, fresh_store(store, ranks)):
        check_nodes(request, ranks)
        return run_together(request, ranks, store)


def run_together(request: Request, ranks: Ranks, memory: dist.Store) -> str | None:
    """On ranks that are up already. `memory` outlasts a restart, and tells it which folder the command chose."""
    key = f"run folder of {shlex.join(request.command)}"
    with ExitStack() as stack:
        job = None
        try:
            if ranks.leads:
                if memory.check([key]):
                    request = replace(request, run_dir=memory.get(key).decode())
                job = prepare_job(request, ranks.device, ranks.count, stack, spawns=False)
                if not job.dry:
                    memory.set(key, job.folder.url)
        except CommandError as error:
            ranks.broadcast(error)
            raise
        if isinstance(job := ranks.broadcast(job), CommandError):
            raise job
        run_rank(job, ranks)
    return job.folder.url if ranks.leads and not job.dry else None
