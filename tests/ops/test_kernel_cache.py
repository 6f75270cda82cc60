import platform
import shutil

import pytest

from tacitflow.ops.cpu import build


@pytest.mark.skipif(platform.system() != "Linux" or not shutil.which("cc"), reason="needs Linux and a C compiler")
def test_a_damaged_file_is_built_again(tmp_path, monkeypatch):
    (tmp_path / "answer.c").write_text("long answer(void) { return 42; }")
    monkeypatch.setattr(build, "FOLDER", tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    path = build._build(["cc", "-fPIC"])
    content, made = path.read_bytes(), path.stat().st_mtime_ns
    assert build._build(["cc", "-fPIC"]).stat().st_mtime_ns == made
    for damaged in (b"", content[:5000], content[:64] + bytes(64) + content[128:]):
        assert damaged != content
        path.write_bytes(damaged)
        assert build._build(["cc", "-fPIC"]).read_bytes() == content
    assert build.ctypes.CDLL(str(path)).answer() == 42
