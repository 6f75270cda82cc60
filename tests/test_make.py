"""What `make` does with a Python that is too old, and without micromamba."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import REPO


@pytest.fixture
def make(tmp_path):
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(REPO / name, tmp_path)

    def run(*arguments):
        line = ["make", *arguments]
        return subprocess.run(line, cwd=tmp_path, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True)

    return run


def write_old_python(path):
    """It runs `-c CODE` as today's does, but gives its version as 3.9.18."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && echo Python 3.9.18 && exit\n'
        f'exec "{sys.executable}" -c "import sys; sys.version_info = (3, 9, 18); $2"\n'
    )
    path.chmod(0o755)
    return path


def test_an_old_python_is_refused_in_one_line_before_anything_is_made(make, tmp_path):
    done = make("install", f"PYTHON={write_old_python(tmp_path / 'old')}")
    (line,) = (done.stdout + done.stderr).splitlines()
    assert done.returncode == 2
    assert "needs Python 3.11 or newer" in line
    assert "old is 3.9.18" in line
    assert not (tmp_path / ".venv").exists()


@pytest.mark.slow
def test_the_venv_of_an_old_python_is_replaced_and_a_good_one_is_kept(make, tmp_path):
    write_old_python(tmp_path / ".venv/bin/python")
    for name in ("bin/pip", ".installed"):
        (tmp_path / ".venv" / name).touch()
    assert "--editable" in make("--dry-run", "install", f"PYTHON={sys.executable}").stdout
    assert make(".venv/bin/pip", f"PYTHON={sys.executable}").returncode == 0
    assert not (tmp_path / ".venv/.installed").exists()

    (tmp_path / ".venv/.installed").touch()
    assert make("--question", "install", f"PYTHON={write_old_python(tmp_path / 'old')}").returncode == 0


@pytest.mark.parametrize(("variables", "code"), [({}, 0), ({"CI": "true"}, 1)])
def test_without_micromamba_a_short_pass_is_skipped_but_fails_in_ci(tmp_path, variables, code):
    line = [sys.executable, REPO / ".ci/versions.py", "oldest"]
    done = subprocess.run(line, env={"PATH": str(tmp_path), **variables}, capture_output=True, text=True)
    assert done.returncode == code
    assert done.stderr == "The pass on the oldest versions cannot run without micromamba on the PATH.\n"
