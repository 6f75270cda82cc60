"""The choice of device."""

import logging
import os
import platform
import re
import sys
import warnings
from functools import cache
from pathlib import Path

import torch

from tacitflow.utils.errors import InputError

log = logging.getLogger(__name__)


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The device of that name, or the best one present."""
    gpus, trouble = (0, "") if str(name) == "cpu" else _working_gpus()
    if trouble and not name:
        log.warning("%s", f"{trouble} The CPU is used instead.")
    counts = {"cuda": gpus, "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    present = [kind for kind, count in counts.items() if count]
    kind, _, index = str(name or present[0]).partition(":")
    if kind not in present or (index and index not in map(str, range(counts[kind]))):
        raise InputError(f"There is no device '{name}' here; choose {' or '.join(present)}. {trouble}".strip())
    return torch.device(f"{kind}:{index}" if index else kind)


@cache
def _working_gpus() -> tuple[int, str]:
    """Their count, or why there is none. torch counts a GPU even if its driver is too old to start it."""
    if not (count := torch.cuda.device_count()):
        return 0, ""
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.init()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return 0, f"There is a GPU, but CUDA cannot start: {' '.join(str(error).split()).rstrip('.')}."
    return count, ""


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        found = torch.cuda.get_device_properties(device)
        return f"{device}: {found.name}, {found.total_memory / 2**30:.0f} GiB"
    cpus = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpus.read_text()) if cpus.exists() else None
    return f"{device}: {named[1] if named else platform.machine()}, {torch.get_num_threads()} threads"


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def peak_bytes(device: torch.device) -> int:
    """The most memory that torch has allocated on a CUDA device; otherwise the most that the process has held."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    status = Path("/proc/self/status")  # Linux's getrusage would count the parent's peak too
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return 1024 * int(found[1]) if found else 0
