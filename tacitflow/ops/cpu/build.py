"""The C files of this folder, compiled for this CPU when they are first needed, and called through ctypes."""

import ctypes
import hashlib
import math
import os
import shlex
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

FOLDER = Path(__file__).parent
FLAGS = ("-O3", "-march=native", "-fopenmp", "-fno-math-errno", "-ffp-contract=fast", "-fPIC")
WIDEST_VECTOR = 16  # floats
LARGE = 1 << 18  # floats
CHECKSUM_BYTES = 32

_NUMBERS: dict[type, Any] = {int: ctypes.c_long, bool: ctypes.c_long, float: ctypes.c_float}


@cache
def library() -> ctypes.CDLL | str:
    """The kernels, or why there are none."""
    if sys.platform != "linux":  # elsewhere a second OpenMP beside torch's can end the process
        return "they are built only on Linux"
    compiler = shlex.split(os.environ.get("CC") or "cc")
    try:
        return ctypes.CDLL(str(_build([compiler[0], *FLAGS, *compiler[1:]])))
    except subprocess.CalledProcessError:
        return f"{compiler[0]} could not build them; they need GCC 12 or Clang, with OpenMP"
    except OSError as error:
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)


def _build(compiler: list[str]) -> Path:
    """The file is named after the source and the compiler's macros, which tell the CPU's features."""
    sources = sorted(map(str, FOLDER.glob("*.c")))
    macros = subprocess.run([*compiler, "-E", "-dM", "-xc", os.devnull], capture_output=True, check=True).stdout
    texts = [path.read_bytes() for path in sorted(FOLDER.glob("*.[ch]"))]
    name = hashlib.sha256(b"".join([shlex.join(compiler).encode(), macros, *texts])).hexdigest()[:24]
    target = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tacitflow", "kernels", f"{name}.so")
    if not _is_whole(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            built = Path(folder, target.name)
            subprocess.run([*compiler, "-shared", *sources, "-o", built, "-lm"], capture_output=True, check=True)
            code = built.read_bytes()
            built.write_bytes(code + hashlib.sha256(code).digest())  # the loader ignores what follows the code
            built.replace(target)
    return target


def _is_whole(path: Path) -> bool:
    """Loading a damaged library would end the process."""
    content = path.read_bytes() if path.exists() else b""
    return content[-CHECKSUM_BYTES:] == hashlib.sha256(content[:-CHECKSUM_BYTES]).digest()


def ask(name: str, *numbers: int) -> int:
    """The answer of a C function of whole numbers."""
    function = getattr(library(), name)
    function.restype = ctypes.c_long
    return function(*map(ctypes.c_long, numbers))


def run(name: str, *arguments: Any) -> None:
    """Call a kernel on torch's threads. A tensor goes as its address, so its layout is the caller's job."""
    getattr(library(), name)(*map(_to_c, (torch.get_num_threads(), *arguments)))


def _to_c(value: Any) -> Any:
    if number := _NUMBERS.get(type(value)):
        return number(value)
    return ctypes.c_void_p(value.data_ptr()) if isinstance(value, Tensor) else value


def channels_last(image: Tensor) -> Tensor:
    return image.contiguous(memory_format=torch.channels_last)


def new_floats(*shape: int) -> Tensor:
    """Empty. A large block is aligned by hand: torch's way leaves slivers that keep glibc from reusing it."""
    if math.prod(shape) < LARGE:
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    block = np.empty(math.prod(shape) + WIDEST_VECTOR, np.float32)
    start = -block.ctypes.data // 4 % WIDEST_VECTOR
    return torch.from_numpy(block[start : start - WIDEST_VECTOR].reshape(shape))


def new_image(like: Tensor, channels: int) -> Tensor:
    """Empty, channels last, and otherwise of that N x C x H x W tensor's shape."""
    batch, _, height, width = like.shape
    return new_floats(batch, height, width, channels).permute(0, 3, 1, 2).detach()
