"""Run a short pass of the tests on the oldest or the newest versions that pyproject.toml allows.

`cluster` is the oldest torch for Linux, in PyPI's CUDA build, with only what training needs.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

REPO = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]
# The files with tests that are marked `versions`. Collecting the others would need the dev extra.
READERS = [f"tests/footage/test_{name}.py" for name in ("image_files", "tiff_files", "video", "video_damage")]
SHORT = ("tests/test_versions.py", "tests/formats/test_flow_files.py", *READERS, "-m", "versions")
TRAINING = [f"tests/trainer/test_{name}.py" for name in ("portable", "optimizers", "step", "check", "as_written")]
TESTS = {"oldest": SHORT, "newest": SHORT, "cluster": TRAINING}
NOT_FOR_TRAINING = ("av", "h5py", "imagecodecs", "matplotlib", "netCDF4")


def run(*line: str | Path, **variables: str) -> None:
    if code := subprocess.run(line, cwd=REPO, env=os.environ | variables).returncode:
        sys.exit(code)


def build(folder: Path, versions: str) -> None:
    """Python and torch come from conda-forge, since PyPI's torch brings gigabytes of CUDA; the rest from PyPI."""
    wanted = [f"python{PROJECT['requires-python']}", *PROJECT["dependencies"]]
    python, *packages = (each.replace(">=", "==") if versions == "oldest" else each for each in wanted)
    torches = sorted(each.partition(";")[0] for each in packages if each.startswith(("torch>=", "torch==")))
    packages = [each for each in packages if not each.startswith(("torch>=", "torch=="))]
    if versions == "cluster":
        packages = [each for each in packages if each.partition(">=")[0] not in NOT_FOR_TRAINING]
        run(sys.executable, "-m", "venv", folder)
        run(folder / "bin/pip", "install", "--quiet", torches[0].replace(">=", "=="), "pytest", *packages)
        return
    # To conda, python=3.11 is its latest patch release, and python==3.11 is 3.11.0.
    base = (python.replace("==", "="), torches[-1].replace("torch", "pytorch-cpu"), "uv")
    run("micromamba", "create", "-qy", "--no-pyc", "--override-channels", "-c", "conda-forge", "-p", folder, *base)
    install = (folder / "bin/uv", "pip", "install", "--quiet", "--python", folder)
    run(*install, "--upgrade", "--only-binary", ":all:", "pytest", *packages)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("versions", choices=TESTS)
    versions = parser.parse_args().versions
    if versions != "cluster" and not shutil.which("micromamba"):
        print(f"The pass on the {versions} versions cannot run without micromamba on the PATH.", file=sys.stderr)
        sys.exit(1 if os.environ.get("CI") else 0)
    folder = REPO / ".envs" / versions
    build(folder, versions)
    pytest = (folder / "bin/python", "-m", "pytest", "-q", "-p", "no:cacheprovider")
    run(*pytest, *TESTS[versions], TACITFLOW_VERSIONS=versions)


if __name__ == "__main__":
    main()
