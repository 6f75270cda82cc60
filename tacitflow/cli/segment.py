"""`tacitflow segment DATA -o OUT`: write the segment files that UnSAMFlow's additions train with."""

import logging
import multiprocessing
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
import torch.distributed as dist

from tacitflow import storage
from tacitflow.cli.arguments import SEGMENTERS, Parser, count, footage_flags, footage_from
from tacitflow.config.schema import SAM
from tacitflow.inference.segment import Task, clip_frames, find_frames
from tacitflow.segments.choice import DEFAULT_SAM, GRID, full_name
from tacitflow.trainer.parallel.groups import check_devices, own_device
from tacitflow.utils.console import show_log
from tacitflow.utils.devices import pick_device, usable_cores

log = logging.getLogger(__name__)

LARGEST_GRID = 128


def run(arguments: Sequence[str]) -> None:
    parser = Parser("segment", "Write segments and key objects for every frame. Finished frames are passed over.")
    add = parser.add_argument
    add("data", nargs="+", metavar="DATA", help="a data set, a folder of several, or any footage")
    add("-o", "--out", required=True, help="the folder or URL to write to; give it to training as --segments")
    add("--segmenter", default=SAM, metavar="NAME", help=f"{SEGMENTERS} (default: sam, which is {DEFAULT_SAM})")
    add("--grid", type=count, default=GRID, metavar="N", help="ask at N x N points (default: %(default)s)")
    add("--overlay", action="store_true", help="also draw each frame's segments over it")
    add("--nproc", type=count, metavar="N", help="processes to share the frames (default: the GPUs, or 1)")
    parser.add_footage_flags(pairs=False)
    options = parser.read(arguments)
    if options.grid > LARGEST_GRID:
        parser.error(f"--grid is at most {LARGEST_GRID}")

    device, (frames, footage) = pick_device(options.device), find_frames(options.data)
    found = footage_from(footage, options) if footage else None
    if found:
        frames += map(clip_frames, found.clips)
    elif flags := footage_flags(options):
        parser.error(f"{flags[0]} is for footage, but {options.data[0]} holds a data set")
    task = Task(frames, storage.absolute(options.out), full_name(options.segmenter), options.grid, options.overlay)
    task.check()
    if is_launched := dist.is_torchelastic_launched():
        rank, ranks, local_rank = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
        check_devices(device, local_rank + 1)
    else:
        rank, ranks = 0, options.nproc or (torch.cuda.device_count() if device == torch.device("cuda") else 1)
        check_devices(device, ranks)
    if found and rank == 0:
        found.account.say()
    if is_launched:
        tally = task.run(own_device(device, local_rank), rank, ranks)
    else:
        tally = task.run(device) if ranks == 1 else _run_shares(task, device, ranks)
    unreadable = f", {tally['unreadable']:,} unreadable" * bool(tally["unreadable"])
    log.info(
        "Frames: %s segmented, %s finished before%s.", f"{tally['segmented']:,}", f"{tally['finished']:,}", unreadable
    )
    print(task.out)


def _run_shares(task: Task, device: torch.device, ranks: int) -> Counter[str]:
    with ProcessPoolExecutor(ranks, multiprocessing.get_context("spawn")) as pool:
        return sum(pool.map(partial(_run_share, task, device, ranks), range(ranks)), Counter())


def _run_share(task: Task, device: torch.device, ranks: int, rank: int) -> Counter[str]:
    show_log()
    torch.set_num_threads(max(usable_cores() // ranks, 1))
    return task.run(own_device(device, rank), rank, ranks)
