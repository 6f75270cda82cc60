"""The libraries that a wheel from `make wheel` carries, and which of them this machine can run."""

import ctypes
import platform
import sys
from pathlib import Path

import torch

from tacitflow.ops.cpu.compiler import intact, share_torchs_openmp, source_digest

LIBRARIES = Path(__file__).with_name("libraries")


class Prebuilt(ctypes.CDLL):
    def __init__(self, path: Path, target: str) -> None:
        super().__init__(str(path))
        self.target = target


def this_target() -> str:
    """Such as linux-x86_64-avx2. On x86-64, torch tells which vectors the CPU has; its AVX2 includes FMA."""
    machine = platform.machine().replace("AMD64", "x86_64")  # as Windows calls it
    vectors = [torch.backends.cpu.get_cpu_capability()] if machine == "x86_64" else []
    return "-".join([sys.platform, machine, *vectors]).lower()


def library_name(target: str) -> str:
    """With the digest of the source, so that a library is never called by other code than it was built with."""
    return f"{target}-{source_digest()}"


def from_the_wheel() -> Prebuilt | str:
    """The kernels, or why there are none. A copy that carries no libraries has nothing to explain."""
    if not LIBRARIES.is_dir():
        return ""
    target = this_target()
    if not any(LIBRARIES.glob(f"{target}-*")):
        return f"none are prebuilt for {target}"
    try:
        if not (path := intact(LIBRARIES, library_name(target))):
            return "the prebuilt ones are damaged, or the C files have changed"
        if not share_torchs_openmp(is_clang=sys.platform != "linux"):
            return "the prebuilt ones cannot use this torch's threads"
        return Prebuilt(path, target)
    except OSError as error:
        return f"the prebuilt ones do not load: {error}"
