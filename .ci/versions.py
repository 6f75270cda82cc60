"""Run a short pass of the tests on the oldest or the newest versions that pyproject.toml allows."""

import argparse
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

REPO = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]
TESTS = ("tests/test_versions.py", "tests/footage", "-k", "not bucket")  # a bucket needs the dev extra


def run(*line: str | Path, **variables: str) -> None:
    if code := subprocess.run(line, cwd=REPO, env=os.environ | variables).returncode:
        sys.exit(code)


def build(folder: Path, oldest: bool) -> None:
    """Python and torch come from conda-forge, since PyPI's torch brings gigabytes of CUDA; the rest from PyPI."""
    wanted = [f"python{PROJECT['requires-python']}", *PROJECT["dependencies"]]
    python, *packages = (each.replace(">=", "==") if oldest else each for each in wanted)
    (torch,) = (each for each in packages if each.startswith(("torch>=", "torch==")))
    packages.remove(torch)
    # To conda, python=3.11 is its latest patch release, and python==3.11 is 3.11.0.
    base = (python.replace("==", "="), torch.replace("torch", "pytorch-cpu"), "uv")
    run("micromamba", "create", "-qy", "--no-pyc", "--override-channels", "-c", "conda-forge", "-p", folder, *base)
    install = (folder / "bin/uv", "pip", "install", "--quiet", "--python", folder)
    run(*install, "--upgrade", "--only-binary", ":all:", "pytest", *packages)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("versions", choices=["oldest", "newest"])
    versions = parser.parse_args().versions
    if not shutil.which("micromamba"):
        print(f"The pass on the {versions} versions cannot run without micromamba on the PATH.", file=sys.stderr)
        sys.exit(1 if os.environ.get("CI") else 0)
    folder = REPO / ".envs" / versions
    build(folder, versions == "oldest")
    run(folder / "bin/python", "-m", "pytest", "-q", "-p", "no:cacheprovider", *TESTS, TACITFLOW_VERSIONS=versions)


if __name__ == "__main__":
    main()
