"""Time the plain path and the tuned one in turn, each in fresh processes, and compare their memory.

With --count, count what one step asks of a GPU instead.
"""

import argparse
import json
import math
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from counting import count, host_seconds
from torch.utils.flop_counter import FlopCounterMode
from workloads import BUILDERS, Setup

from tacitflow.utils.devices import peak_bytes, pick_device

MORE_SAMPLES = 62  # for the growth of the host's time with the batch


class Turn(NamedTuple):
    seconds: list[float]  # of each step after the warm-up
    peak: int  # bytes above the idle process
    figure: float  # of the first step; NaN if the last one's is not finite
    flops: int = 0


def timed(work: Callable[[], object], device: torch.device) -> float:
    start = time.perf_counter()
    work()
    if device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - start


def take_turn(setup: Setup, steps: int, counts: bool) -> Turn:
    if not setup.kernels:
        os.environ["CC"] = "false"
    device, start = pick_device(setup.device), BUILDERS[setup.case](setup)
    torch.optim.SGD([torch.zeros(1, requires_grad=True)])  # the first optimizer imports much of torch
    idle, work = peak_bytes(device), start()
    figure = work()()
    if device.type == "cuda":  # compiling and recording a CUDA graph take three steps
        work(), work()
    turn = Turn([timed(work, device) for _ in range(steps)], peak_bytes(device) - idle, figure)
    turn = turn if math.isfinite(work()()) else turn._replace(figure=math.nan)
    if not counts:
        return turn
    with FlopCounterMode(display=False) as counter:
        work()
    return turn._replace(flops=counter.get_total_flops())


def matrix_rate(device: torch.device) -> float:
    """FLOP/s in fp32: the better of torch's two libraries, its BLAS and its convolutions'."""
    side = 2048 if device.type == "cpu" else 8192
    matrix = torch.randn(side, side, device=device)
    image = matrix.view(1, 32, -1, side).permute(0, 3, 1, 2)
    ways = (lambda: matrix @ matrix, lambda: F.conv2d(image, matrix[..., None, None]))
    return 2 * side**3 / min(timed(way, device) for way in ways * 5)


@contextmanager
def busy_process() -> Iterator[None]:
    """It ends with this one, whatever happens."""
    with subprocess.Popen(
        [sys.executable, "-c", f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10**6))"]
    ) as busy:
        try:
            yield
        finally:
            busy.kill()


def show_counts(setup: Setup, as_json: bool, places: bool) -> None:
    work, larger = (BUILDERS[setup.case](each)() for each in (setup, replace(setup, batch=setup.batch + MORE_SAMPLES)))
    counts, (few, many) = count(work, places), host_seconds([work, larger])
    times = {"host_ms": 1000 * few, "host_ms_a_sample": 1000 * (many - few) / MORE_SAMPLES}
    if as_json:
        print(json.dumps({"case": setup.case, "batch": setup.batch, **counts.totals(), **times}))
        return
    for name, own in counts._asdict().items():
        print(f"{name:24}{own.total():12}")
        for place, number in own.most_common(40 if places else 0):
            print(f"{number:10}  {place}")
    print(*(f"{name:24}{value:12.2f}" for name, value in times.items()), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=BUILDERS, default="kitti-first")
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--size", type=int, nargs=2, metavar=("HEIGHT", "WIDTH"), help="default: the case's own")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for the tuned path only")
    parser.add_argument("--steps", type=int, default=3, help="timed steps in each process")
    parser.add_argument("--rounds", type=int, default=2, help="how often the two paths take turns")
    other = parser.add_mutually_exclusive_group()
    other.add_argument("--pooling", action="store_true", help="instead, the tuned path with 1 segment and with 100")
    other.add_argument("--tenfold", action="store_true", help="instead, the tuned path at 1 and 10 times the size")
    other.add_argument(
        "--compiler", action="store_true", help="instead, the tuned path without the C kernels and with them"
    )
    other.add_argument(
        "--count", action="store_true", help="instead, count operations and transfers, and time the host"
    )
    parser.add_argument("--busy", action="store_true", help="beside a process that keeps one core busy")
    parser.add_argument("--places", action="store_true", help="with --count, list the lines that cause them")
    parser.add_argument("--data", default="data", help="for loader: the folder that holds KITTI")
    parser.add_argument("--device")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    size = (options.size[0], options.size[1]) if options.size else None
    tuned = Setup(
        options.case, False, options.device, options.batch, size, options.data, 50_000, settings=(*options.set,)
    )
    if options.count:
        show_counts(replace(tuned, device="meta"), options.json, options.places)
        return
    setups = {"plain": replace(tuned, plain=True, settings=()), "fast": tuned}
    if options.pooling:
        setups = {"one": replace(tuned, segments=1), "hundred": tuned}
    elif options.compiler:
        setups = {"without": replace(tuned, kernels=False), "with": tuned}
    elif options.tenfold:
        height, width = size or (256, 832)
        once = replace(tuned, size=(height, width))
        setups = {"once": once, "tenfold": replace(once, size=(5 * height, 2 * width), files=10 * once.files)}

    turns: dict[str, list[Turn]] = {name: [] for name in setups}
    neighbour = busy_process() if options.busy else nullcontext()
    with neighbour, ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for _ in range(options.rounds):
            for name, setup in setups.items():
                counts = setup.plain and not turns[name] and setup.case != "loader" and not options.busy
                turns[name].append(pool.submit(take_turn, setup, options.steps, counts).result())

    (before, after), figures = setups, {}
    flops, rate = turns[before][0].flops, matrix_rate(pick_device(options.device))
    for name, own in turns.items():
        seconds = figures[f"{name}_seconds"] = statistics.median(step for turn in own for step in turn.seconds)
        figures |= {f"{name}_megabytes": max(turn.peak for turn in own) / 1e6, f"{name}_result": own[0].figure}
        if flops:
            figures[f"{name}_share_of_rate"] = flops / seconds / rate
    if flops:
        figures |= {"plain_gflop": flops / 1e9, "matrix_gflop_per_second": rate / 1e9}
    figures["speedup"] = figures[f"{before}_seconds"] / figures[f"{after}_seconds"]
    figures["memory_ratio"] = figures[f"{after}_megabytes"] / figures[f"{before}_megabytes"]
    if options.json:
        print(json.dumps({"case": options.case, **figures}))
    else:
        print(*(f"{name:24}{value:12.4f}" for name, value in figures.items()), sep="\n")


if __name__ == "__main__":
    main()
