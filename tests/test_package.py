"""The package as a whole: how it installs, which way its imports point, and that its manual is complete."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from tacitflow.config.aliases import FLAT_KEYS
from tacitflow.config.registry import DATASETS, LOSSES, METHODS, MODELS, TRAINERS
from tests.clips import panning, write_frames
from tests.support import REPO, options

LAYERS = [
    "version",
    "utils",
    "storage",
    "formats",
    "config",
    "ops",
    "models",
    "losses",
    "footage",
    "segments",
    "augment",
    "datasets",
    "inference",
    "methods",
    "trainer",
    "fitting",
    "cli",
]


def run(*line, **keywords):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True, env=environment, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains_from_another_folder(tmp_path, source):
    project, venv, elsewhere = tmp_path / "project", tmp_path / "venv", tmp_path / "elsewhere"
    for name in ("tacitflow", "configs"):
        shutil.copytree(REPO / name, project / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPO / name, project)
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, project)
        (requirement,), commit = tmp_path.glob("*.whl"), None
    else:
        git = ("git", "-C", project, "-c", "user.name=test", "-c", "user.email=test@example.org")
        for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "test"]):
            run(*git, *arguments)
        requirement, commit = f"git+{project.as_uri()}", run(*git, "rev-parse", "HEAD")

    # The new environment borrows the dependencies, but not the editable tacitflow: only a site folder's own
    # .pth files are read.
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run(venv / "bin/python", "-m", "pip", "install", "--no-deps", "--no-build-isolation", "-I", requirement)
    shutil.rmtree(project)
    elsewhere.mkdir()
    short = options("train.epoch_num=1", "train.epoch_size=1", "data.scenes.val_count=1")
    folder = Path(run(venv / "bin/tacitflow", "-c", "demo", *short, cwd=elsewhere).splitlines()[-1])
    assert folder.is_relative_to(elsewhere)
    assert (folder / "best.safetensors").is_file()
    if source == "wheel":  # the built-in weights and the page's template are not code
        assert requirement.stat().st_size < 9e6  # today's weights may take 6 MB, and the earlier ones take 1.7
        fitted = run(venv / "bin/tacitflow", "fit", write_frames(elsewhere, panning(2)), "--steps", 1, cwd=elsewhere)
        assert Path(fitted.splitlines()[-1], "report.html").is_file()
    assert json.loads((folder / "run.json").read_text())["commit"] == commit


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_imports_point_one_way(layer):
    for path in (REPO / "tacitflow" / layer).rglob("*.py"):
        modules = [node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        used = {module.split(".")[1] for module in modules if module.startswith("tacitflow.")}
        assert used <= set(LAYERS[: LAYERS.index(layer) + 1]), path


def test_no_private_name_of_a_library_is_used():
    """Such a name may change in any release."""
    own, used = {"_asdict", "_fields", "_replace", "_exit"}, {}  # those of named tuples and `os` are documented
    for path in (REPO / "tacitflow").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                    own.add(name)
                case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                    own.add(name)
                case ast.Attribute(attr=name) | ast.alias(name=name) | ast.ImportFrom(module=str(name)):
                    used |= dict.fromkeys(re.findall(r"\b_[^\W_]\w*", name), f"{path}:{node.lineno}")
    assert {name: place for name, place in used.items() if name not in own} == {}


def imports_of(path):
    """The package's modules and folders that a file names, imports for type checking included."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tacitflow"):
            for name in node.names:
                place = REPO.joinpath(*node.module.split("."), name.name)
                is_module = place.is_dir() or place.with_suffix(".py").is_file()
                yield (place if is_module else place.parent).relative_to(REPO).parts


def test_there_is_no_import_circle_among_the_files_and_folders_of_any_folder():
    uses = defaultdict(set)
    for path in (REPO / "tacitflow").rglob("*.py"):
        own = path.relative_to(REPO).with_suffix("").parts
        for other in imports_of(path):
            if parting := [n + 1 for n, names in enumerate(zip(own, other, strict=False)) if names[0] != names[1]]:
                uses[own[: parting[0]]].add(other[: parting[0]])
    assert ("tacitflow", "datasets", "pairs") in uses["tacitflow", "datasets", "sources"]
    TopologicalSorter(uses).prepare()


def test_the_trainer_names_no_method():
    def naming(name, folder):
        pattern = re.compile(name.replace("_", "[_-]"), re.IGNORECASE)
        return {path.stem for path in (REPO / folder).rglob("*.py") if pattern.search(path.read_text())}

    for name, method in METHODS.builders.items():
        assert not (method.__module__.startswith("tacitflow.") and naming(name, "tacitflow/trainer")), name
    for name in ("collage", "multi_frame", "self_supervision"):  # these words have no other meaning
        assert naming(name, "tacitflow") == {name, "migrations", "__init__"}
    for path in (REPO / "tacitflow").rglob("*.py"):
        used = {parts[2] for parts in imports_of(path) if parts[1:2] == ("methods",) and len(parts) > 2}
        assert path.parent.name == "methods" or used <= {"method", "selection", "step"}, path


def test_every_config_key_is_in_the_reference():
    keys = {
        *FLAT_KEYS,
        *(name for name, method in METHODS.builders.items() if method.__module__.startswith("tacitflow.")),
    }
    for registry in (DATASETS, LOSSES, METHODS, MODELS, TRAINERS):
        for schema in registry.schemas.values():
            if schema.__module__.startswith("tacitflow."):
                described = schema.model_json_schema()
                keys |= {
                    key for part in (described, *described.get("$defs", {}).values()) for key in part["properties"]
                }
    words = set(re.findall(r"\w+", (REPO / "docs/config.md").read_text()))
    assert {key for key in keys - words if not key.startswith(("full_seg_root_", "key_obj_root_"))} == set()
