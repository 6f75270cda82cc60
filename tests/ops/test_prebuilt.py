"""A wheel's prebuilt kernels: they work without a compiler, and none is loaded that does not fit.

`make test-wheel` builds every target, and adds the tests that need Zig, a cross compiler or QEMU.
"""

import json
import os
import platform
import runpy
import shutil
import subprocess
import sys
import zipfile
from itertools import product
from pathlib import Path

import pytest
import torch

from tacitflow.ops.cpu import compiler, prebuilt
from tacitflow.ops.cpu.build import ask, library
from tacitflow.ops.kernels import prepare_kernels
from tests.support import REPO

SCRIPT = runpy.run_path(str(REPO / "scripts/build_wheel.py"))
HOST, CPU = prebuilt.this_target(), torch.device("cpu")
EVERY_TARGET = bool(os.environ.get("TESTS_WHEEL"))

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or HOST not in SCRIPT["TARGETS"] or not shutil.which(SCRIPT["TARGETS"][HOST][0][0]),
    reason="needs Linux, GCC, and a CPU that is among the wheel's targets",
)
on_request = pytest.mark.skipif(not EVERY_TARGET, reason="run by `make test-wheel`")

PREDICTION = """
import json, numpy as np, torch, tacitflow
from tacitflow.ops.cpu.build import ask
from tacitflow.ops.kernels import prepare_kernels
from tacitflow.ops.reference import reference_ops

torch.set_num_threads(2)
scene = np.random.default_rng(0).integers(0, 255, (20, 28, 3), np.uint8).repeat(4, 0).repeat(4, 1)
estimate, pair = tacitflow.load(device="cpu"), (scene[:67, 3:100], scene[2:69, :97])
flow = estimate(*pair)
with reference_ops():
    error = float(np.abs(flow - estimate(*pair)).mean())
openmps = {line.split()[-1] for line in open("/proc/self/maps") if "omp." in line or "libgomp" in line}
print(json.dumps([tacitflow.__file__, prepare_kernels(torch.device("cpu")), ask("has_threads"), len(openmps), error]))
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    with zipfile.ZipFile(SCRIPT["build_wheel"](SCRIPT["TARGETS"] if EVERY_TARGET else [HOST], folder)) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


def without_a_compiler(site, code, emulator=()):
    environment = {"PYTHONPATH": f"{site}:{REPO}/tests/startup", "PATH": str(site), "XDG_CACHE_HOME": str(site)}
    line = [*emulator, sys.executable, "-c", code]
    done = subprocess.run(line, cwd=site.parent, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_without_a_compiler_a_wheel_predicts_with_its_kernels_on_torchs_threads(installed):
    package, path, has_threads, openmps, error = json.loads(without_a_compiler(installed, PREDICTION))
    assert Path(package).is_relative_to(installed)
    assert (path, has_threads, openmps) == (f"C kernels, prebuilt for {HOST}", 1, 1)
    assert 0 < error < 1e-3


@on_request
def test_each_library_is_for_the_cpu_that_its_name_gives(installed):
    def content(target):
        return compiler.intact(installed / "tacitflow/ops/cpu/libraries", prebuilt.library_name(target))

    assert content("darwin-arm64").read_bytes()[:8] == bytes.fromhex("cffaedfe 0c000001")  # Mach-O, arm64
    assert content("linux-aarch64").read_bytes()[18] == 183  # ELF's EM_AARCH64
    for system, (vectors, is_wide) in product(("linux", "win32"), (("avx2", False), ("avx512", True))):
        code = subprocess.check_output(["x86_64-linux-gnu-objdump", "-d", content(f"{system}-x86_64-{vectors}")])
        assert b"vfmadd" in code
        assert (b"%zmm" in code) == is_wide


@on_request
@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates this Python")
@pytest.mark.parametrize("cpu", ["IvyBridge", "Haswell,-fma"])
def test_a_cpu_without_avx2_or_fma_gets_no_prebuilt_kernels(installed, cpu):
    code = "from tacitflow.ops.cpu.build import library; print(library())"
    said = without_a_compiler(installed, code, [shutil.which("qemu-x86_64"), "-cpu", cpu])
    assert said.startswith("none are prebuilt for linux-x86_64-default")


@pytest.fixture
def carried(tmp_path, monkeypatch):
    """The one library of a wheel whose only C file is threads.c."""
    shutil.copy(compiler.FOLDER / "threads.c", tmp_path)
    monkeypatch.setattr(compiler, "FOLDER", tmp_path)
    monkeypatch.setattr(prebuilt, "LIBRARIES", tmp_path)
    monkeypatch.setenv("CC", "false")
    made = SCRIPT["compiled"](HOST)
    library.cache_clear()
    yield shutil.copy(made, tmp_path / compiler.with_checksum(prebuilt.library_name(HOST), made))
    library.cache_clear()


@pytest.mark.parametrize(("named", "is_prebuilt"), [("", True), ("false", True), ("absent-cc", True), ("gcc", False)])
def test_prebuilt_kernels_come_first_unless_cc_names_a_compiler_that_works(carried, monkeypatch, named, is_prebuilt):
    monkeypatch.setenv("CC", named)
    assert prepare_kernels(CPU) == (f"C kernels, prebuilt for {HOST}" if is_prebuilt else "C kernels")


@pytest.mark.parametrize("named", ["", "gcc"])
def test_one_variable_turns_all_the_c_kernels_off(carried, monkeypatch, named):
    monkeypatch.setenv("CC", named)
    monkeypatch.setenv("TACITFLOW_NO_C_KERNELS", "1")
    assert prepare_kernels(CPU) == "torch's operations, without the C kernels (TACITFLOW_NO_C_KERNELS is set)"


def test_a_damaged_library_is_not_loaded_and_the_compiler_stands_in(carried, monkeypatch):
    carried.write_bytes(carried.read_bytes()[:5000])
    assert "damaged" in prepare_kernels(CPU)
    monkeypatch.delenv("CC")
    library.cache_clear()
    assert prepare_kernels(CPU) == "C kernels"


def test_a_library_of_other_c_files_is_not_loaded(carried):
    (compiler.FOLDER / "new.c").write_text("long answer(void) { return 42; }")
    assert "the C files have changed" in prepare_kernels(CPU)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("CC")
        library.cache_clear()
        assert ask("answer") == 42


def test_a_library_that_the_system_refuses_is_done_without(carried):
    carried.write_text("as a library for another C library")
    carried.rename(carried.with_name(compiler.with_checksum(prebuilt.library_name(HOST), carried)))
    assert "the prebuilt ones do not load" in prepare_kernels(CPU)


def test_a_library_is_not_loaded_without_torchs_openmp(carried, monkeypatch):
    monkeypatch.setattr(prebuilt, "share_torchs_openmp", lambda is_clang: False)
    assert "cannot use this torch's threads" in prepare_kernels(CPU)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="aarch64 has one width of vector")
def test_the_library_is_chosen_by_the_cpus_vectors(carried, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "DEFAULT")
    assert "none are prebuilt for linux-x86_64-default" in prepare_kernels(CPU)


def test_no_kernel_is_called_with_a_c_long():
    """On Windows it has 32 bits, and the kernels' `long` has 64. Use c_int64."""
    assert [path.name for path in compiler.FOLDER.glob("*.py") if "c_long" in path.read_text()] == []


def test_a_library_that_needs_a_newer_glibc_than_torch_is_refused(carried):
    (compiler.FOLDER / "new.c").write_text("int gettid(void); long thread(void) { return gettid(); }")
    with pytest.raises(SystemExit, match=r"would need glibc 2\.30"):
        SCRIPT["compiled"](HOST)
