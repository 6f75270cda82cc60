"""Build a wheel that carries the C kernels, compiled for each target. Its other files are those of a plain wheel."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

from tacitflow.ops.cpu.compiler import CLANG_ON_TORCHS, FLAGS, FOLDER, GCC_ON_TORCHS, built, with_checksum
from tacitflow.ops.cpu.prebuilt import LIBRARIES, library_name

REPO = Path(__file__).resolve().parents[1]
OLDEST_GLIBC = 28  # torch's wheels are manylinux_2_28

# No more instructions than torch has checked for when it names a CPU's capability.
AVX2 = ("-mavx2", "-mfma")
AVX512 = (*AVX2, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq")

# Linux needs GCC, because Clang's code cannot run on the GNU OpenMP that torch has there.
LINUX = ("x86_64-linux-gnu-gcc", "-march=x86-64")
ZIG = (sys.executable, "-m", "ziglang")
MAC = (*ZIG, "cc", "-g0", "--target=aarch64-macos.14.0", "-Wl,-install_name,kernels.so")  # torch needs macOS 14 too
LONG_64 = ("-include", str(FOLDER / "long64.h"), "-Werror=shift-count-overflow")  # 1L still has 32 bits
WINDOWS = (*ZIG, "cc", "-g0", "--target=x86_64-windows-gnu", *LONG_64)
IMPORTS = REPO / "build/libiomp5md.lib"  # a DLL must say in which other it finds each function
ON_INTELS = CLANG_ON_TORCHS._replace(linking=(str(IMPORTS),))

TARGETS = {
    "linux-x86_64-avx2": ((*LINUX, *AVX2), GCC_ON_TORCHS),
    "linux-x86_64-avx512": ((*LINUX, *AVX512), GCC_ON_TORCHS),
    "linux-aarch64": (("aarch64-linux-gnu-gcc",), GCC_ON_TORCHS),
    "darwin-arm64": (MAC, CLANG_ON_TORCHS),
    "win32-x86_64-avx2": ((*WINDOWS, *AVX2), ON_INTELS),
    "win32-x86_64-avx512": ((*WINDOWS, *AVX512), ON_INTELS),
}


def compiled(target: str) -> Path:
    command, threads = TARGETS[target]
    try:
        if threads is ON_INTELS:
            IMPORTS.parent.mkdir(exist_ok=True)
            listed = Path(__file__).with_name("libiomp5md.def")
            line = [*ZIG, "dlltool", "-m", "i386:x86-64", "-d", str(listed), "-l", str(IMPORTS)]
            subprocess.run(line, capture_output=True, check=True)
        library = built([*command, *FLAGS], threads)
    except FileNotFoundError as error:
        sys.exit(f"{target} needs {error.filename}; docs/performance.md names the packages.")
    except subprocess.CalledProcessError as error:
        sys.exit(f"{target} could not be built:\n{error.stderr.decode()}")
    versions = re.findall(rb"GLIBC_2\.(\d+)", library.read_bytes())
    if (newest := max(map(int, versions), default=0)) > OLDEST_GLIBC:
        sys.exit(f"{target} would need glibc 2.{newest}, and torch only 2.{OLDEST_GLIBC}; build on an older system.")
    return library


def build_wheel(targets: Iterable[str], out: Path) -> Path:
    """From a copy of the project, so that no library ever lies in the checkout."""
    with tempfile.TemporaryDirectory() as project:
        for name in ("tacitflow", "configs"):
            shutil.copytree(REPO / name, Path(project, name))
        for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
            shutil.copy(REPO / name, project)
        libraries = Path(project, "tacitflow/ops/cpu", LIBRARIES.name)
        libraries.mkdir()
        for target in targets:
            library = compiled(target)
            shutil.copy(library, libraries / with_checksum(library_name(target), library))
        (wheel,) = WheelBuilder(project).build(directory=str(out), versions=["standard"])
    return Path(wheel)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS, help="default: all")
    parser.add_argument("--out", type=Path, default=REPO / "dist")
    options = parser.parse_args()
    print(build_wheel(options.targets, options.out))


if __name__ == "__main__":
    main()
