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
from itertools import takewhile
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
GCC_ON_TORCHS = Threads(("-fopenmp",))
CLANG_ON_TORCHS = Threads(("-Xclang", "-fopenmp"))  # Apple's Clang takes the flag only in this way


def for_this_cpu(compiler: list[str]) -> ctypes.CDLL | str:
    """The kernels from that compiler, or why there are none."""
    if sys.platform == "win32":
        return "they are not compiled on Windows"
    program = list(takewhile(lambda word: not word.startswith("-"), compiler))  # its flags come last, and win
    try:
        if sys.platform == "darwin" and compiler == ["cc"]:  # without Apple's tools, cc would open a dialog
            _call("xcode-select", "--print-path")
        return ctypes.CDLL(str(built([*program, *FLAGS, *NATIVE, *compiler[len(program) :]])))
    except subprocess.CalledProcessError:
        return f"{compiler[0]} could not build them; they need GCC 12 or Clang"
    except OSError as error:
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)


def built(command: list[str], threads: Threads | None = None) -> Path:
    """The library in the cache, named after the source and the compiler's macros, which tell the CPU's features."""
    macros = _call(*command, "-E", "-dM", "-xc", os.devnull)
    threads = threads or _threads(command, b"__clang__" in macros)
    name = _digest(shlex.join([*command, *threads.compiling, *threads.linking, source_digest()]).encode() + macros)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tacitflow", "kernels")
    if path := intact(cache, name):
        return path
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as folder:
        made = _compile(command, threads, Path(folder), b"__APPLE__" in macros)
        return made.replace(cache / with_checksum(name, made))


def source_digest() -> str:
    return _digest(b"".join(path.read_bytes() for path in sorted(FOLDER.glob("*.[ch]"))))


def with_checksum(name: str, library: Path) -> str:
    """The name of a library's file ends in its checksum, because loading a damaged one would end the process."""
    return f"{name}-{_digest(library.read_bytes())}.so"


def intact(folder: Path, name: str) -> Path | None:
    return next((path for path in folder.glob(f"{name}-*.so") if path.name == with_checksum(name, path)), None)


def _compile(command: list[str], threads: Threads, folder: Path, for_apple: bool) -> Path:
    objects = {source: folder / f"{source.stem}.o" for source in sorted(FOLDER.glob("*.c"))}
    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(lambda each: _call(*command, *threads.compiling, "-c", each, "-o", objects[each]), objects))
    unresolved = ("-undefined", "dynamic_lookup") if for_apple else ()  # as Linux's linker leaves them anyway
    _call(*command, *threads.linking, "-shared", *unresolved, *objects.values(), "-o", folder / "kernels.so", "-lm")
    return folder / "kernels.so"


def _threads(command: list[str], is_clang: bool) -> Threads:
    """With torch's OpenMP, the kernels link to none, and find it when they are loaded.

    GCC's code runs on any OpenMP, and Clang's only on LLVM's or Intel's.
    """
    if share_torchs_openmp(is_clang):
        return CLANG_ON_TORCHS if is_clang else GCC_ON_TORCHS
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


def share_torchs_openmp(is_clang: bool) -> bool:
    """Show it to the libraries that are loaded later, and tell whether that compiler's code will run on it."""
    folder = Path(torch.__file__).parent / "lib"
    if sys.platform == "win32":  # torch has loaded all of that folder, and a library finds a loaded DLL by its name
        return (folder / "libiomp5md.dll").is_file()
    entry = "__kmpc_fork_call" if is_clang else "GOMP_parallel"
    path = folder / f"libtorch_cpu.{'dylib' if sys.platform == 'darwin' else 'so'}"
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
