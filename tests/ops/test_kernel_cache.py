import ctypes
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tacitflow.ops.cpu import compiler

pytestmark = pytest.mark.skipif(sys.platform == "win32" or not shutil.which("cc"), reason="needs a C compiler")

THREADS = """
int omp_get_thread_num(void);
long threads_seen(void) {
    long seen = 0;
#pragma omp parallel num_threads(3) reduction(| : seen)
    seen |= 1 << omp_get_thread_num();
    return seen;
}
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "FOLDER", tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "answer.c"


def test_a_damaged_file_is_built_again(source):
    source.write_text("long answer(void) { return 42; }")
    path = compiler.built(["cc", "-fPIC"])
    content, made = path.read_bytes(), path.stat().st_mtime_ns
    assert compiler.built(["cc", "-fPIC"]).stat().st_mtime_ns == made
    for damaged in (b"", content[:5000], content[:64] + bytes(64) + content[128:]):
        assert damaged != content
        path.write_bytes(damaged)
        assert compiler.built(["cc", "-fPIC"]).read_bytes() == content
    assert ctypes.CDLL(str(path)).answer() == 42


def test_the_kernels_run_on_torchs_openmp_and_link_to_none(source):
    if not shutil.which("gcc"):
        pytest.skip("needs GCC")
    source.write_text(THREADS)
    path = compiler.built(["gcc", "-fPIC"])
    assert b"libgomp" not in path.read_bytes()
    assert ctypes.CDLL(str(path)).threads_seen() == 0b111


def test_outside_linux_there_is_never_a_second_openmp(source, monkeypatch):
    monkeypatch.setattr(compiler, "share_torchs_openmp", lambda is_clang: False)
    monkeypatch.setattr(compiler.sys, "platform", "darwin")
    shutil.copy(Path(compiler.__file__).with_name("threads.c"), source)
    assert ctypes.CDLL(str(compiler.built(["cc", "-fPIC"]))).has_threads() == 0


def test_the_kernels_compile_without_threads():
    files = sorted(compiler.FOLDER.glob("*.c"))
    done = subprocess.run(["cc", *compiler.ONE_THREAD.compiling, "-fsyntax-only", *files], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
