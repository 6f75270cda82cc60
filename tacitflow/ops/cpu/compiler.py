"""Compiling the C files of this folder for this CPU, and for the threads that torch already has."""

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tacitflow.utils.devices import usable_cores

FOLDER = Path(__file__).parent
FLAGS = ("-O3", "-fno-math-errno", "-ffp-contract=fast", "-fPIC")
NATIVE = ("-march=native",) if platform.machine() == "x86_64" else ()  # every aarch64 has NEON
OPENMP_TRIAL = "int omp_get_thread_num(void); int main(void) { return omp_get_thread_num(); }"


class Threads(NamedTuple):
    """The flags that give the kernels their threads."""

    compiling: tuple[str, ...]
    linking: tuple[str, ...] = ()


ONE_THREAD = Threads(("-fopenmp-simd",))
OWN_OPENMP = Threads(("-fopenmp",), ("-fopenmp",))


def built(command: list[str], threads: Threads | None = None) -> Path:
    """The library in the cache. It is named after the source and the compiler's macros, which tell the CPU's features.

    Its checksum follows, because loading a damaged library would end the process.
    """
    macros = _call(*command, "-E", "-dM", "-xc", os.devnull)
    threads = threads or _threads(command, b"__clang__" in macros)
    texts = [path.read_bytes() for path in sorted(FOLDER.glob("*.[ch]"))]
    name = _digest(b"".join([shlex.join([*command, *threads.compiling, *threads.linking]).encode(), macros, *texts]))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tacitflow", "kernels")
    for path in cache.glob(f"{name}-*.so"):
        if path.stem == f"{name}-{_digest(path.read_bytes())}":
            return path
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as folder:
        made = _compile(command, threads, Path(folder), b"__APPLE__" in macros)
        return made.replace(cache / f"{name}-{_digest(made.read_bytes())}.so")


def _compile(command: list[str], threads: Threads, folder: Path, for_apple: bool) -> Path:
    objects = {source: folder / f"{source.stem}.o" for source in sorted(FOLDER.glob("*.c"))}
    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(lambda each: _call(*command, *threads.compiling, "-c", each, "-o", objects[each]), objects))
    unresolved = ("-undefined", "dynamic_lookup") if for_apple else ()  # as Linux's linker leaves them anyway
    _call(*command, *threads.linking, "-shared", *unresolved, *objects.values(), "-o", folder / "kernels.so", "-lm")
    return folder / "kernels.so"


def _threads(command: list[str], is_clang: bool) -> Threads:
    """With torch's OpenMP, the kernels link to none, and find it when they are loaded.

    GCC's code runs on any OpenMP, and Clang's only on LLVM's or Intel's. Apple's Clang takes the flag only by -Xclang.
    """
    if _share_torchs_openmp("__kmpc_fork_call" if is_clang else "GOMP_parallel"):
        return Threads(("-Xclang", "-fopenmp") if is_clang else ("-fopenmp",))
    if sys.platform != "linux":  # elsewhere a second OpenMP beside torch's can end the process
        return ONE_THREAD
    try:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "trial.c").write_text(OPENMP_TRIAL)
            _call(*command, "-fopenmp", Path(folder, "trial.c"), "-o", Path(folder, "trial"))
    except subprocess.CalledProcessError:
        return ONE_THREAD
    os.environ.setdefault("KMP_BLOCKTIME", "0")  # or its threads would spin while torch's work
    return OWN_OPENMP


def _share_torchs_openmp(entry: str) -> bool:
    """Show it to the libraries that are loaded later, and tell whether they will find that function in it."""
    path = Path(torch.__file__).parent / "lib" / f"libtorch_cpu.{'dylib' if sys.platform == 'darwin' else 'so'}"
    try:
        torchs, place = ctypes.CDLL(str(path)), (ctypes.c_char_p * 4)()  # a Dl_info, which opens with the file's name
        torchs.dladdr(torchs.omp_get_thread_num, place)
        openmp, everyones = ctypes.CDLL(os.fsdecode(place[0] or b""), ctypes.RTLD_GLOBAL), ctypes.CDLL(None)
        return all(_address(openmp[name]) == _address(everyones[name]) for name in (entry, "omp_get_thread_num"))
    except (OSError, AttributeError):
        return False


def _address(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value


def _call(*line: str | Path) -> bytes:
    return subprocess.run(line, capture_output=True, check=True).stdout


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
