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

from tacitflow.ops.cpu.compiler import CLANG_ON_TORCHS, FLAGS, GCC_ON_TORCHS, built, with_checksum
from tacitflow.ops.cpu.prebuilt import LIBRARIES, library_name

REPO = Path(__file__).resolve().parents[1]
OLDEST_GLIBC = 28  # torch's wheels are manylinux_2_28

# No more instructions than torch has checked for when it names a CPU's capability.
AVX2 = ("-march=x86-64", "-mavx2", "-mfma")
AVX512 = (*AVX2, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq")
ZIG = (sys.executable, "-m", "ziglang", "cc", "-g0")
MAC = ("--target=aarch64-macos.14.0", "-Wl,-install_name,kernels.so")  # the oldest macOS of torch's wheel
TARGETS = {  # Linux needs GCC, because Clang's code cannot run on the GNU OpenMP that torch has there
    "linux-x86_64-avx2": (("x86_64-linux-gnu-gcc", *AVX2), GCC_ON_TORCHS),
    "linux-x86_64-avx512": (("x86_64-linux-gnu-gcc", *AVX512), GCC_ON_TORCHS),
    "linux-aarch64": (("aarch64-linux-gnu-gcc",), GCC_ON_TORCHS),
    "darwin-arm64": ((*ZIG, *MAC), CLANG_ON_TORCHS),
}


def compiled(target: str) -> Path:
    command, threads = TARGETS[target]
    try:
        library = built([*command, *FLAGS], threads)
    except FileNotFoundError as error:
        sys.exit(f"{target} needs {error.filename}; docs/kernels.md names the packages.")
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
