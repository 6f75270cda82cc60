"""Importing the modules that `--plugin` names. Nothing else in tacitflow imports a name that a user gives.

The text of a plug-in's files is read once. Other processes of the command get that text, so that a file which is edited
during a run does not change the run.
"""

import importlib
import importlib.util
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType

from tacitflow.utils.errors import InputError

Sources = dict[str, tuple[str, bytes]]  # the path and the text of each file, by its module's name


@dataclass
class Plugins:
    sources: dict[str, Sources] = field(default_factory=dict)  # by the modules that were asked for

    def import_again(self) -> None:
        """In another process, which has the same `sys.path`."""
        _read.update(self.sources)
        for module in self.sources:
            _import(module, None)


imported = Plugins()  # by this command
_read: dict[str, Sources] = {}  # by this process, which imports no module twice


def import_plugins(names: Iterable[str]) -> None:
    """Each name is a module, installed or in the working folder, or the path of a `.py` file."""
    imported.sources.clear()
    for name in names:
        path = Path(name).absolute()
        folder, module = (path.parent, path.stem) if path.suffix == ".py" else (Path.cwd(), name)
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
        top = module.partition(".")[0]
        spec = importlib.util.find_spec(top) if top else None
        if spec is None or (path.suffix == ".py" and not path.is_file()):
            raise InputError(f"--plugin: there is no module or file {name}.")
        if path.suffix == ".py" and not (spec.origin and path.samefile(spec.origin)):
            raise InputError(f"--plugin: another module is named {module} already; rename {name}.")
        try:
            _import(module, folder)
        except ModuleNotFoundError as error:
            raise InputError(f"--plugin: cannot import {name}: {error}.") from error


def _import(module: str, folder: Path | None) -> None:
    sources = _read.setdefault(module, {})
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder := _OwnFiles(module, folder, sources))
    try:
        file = Path(importlib.import_module(module).__file__ or "")
    finally:
        sys.meta_path.remove(finder)
    if module not in sources and file.suffix == ".py" and file.is_file():  # something else has imported it before
        sources[module] = str(file), file.read_bytes()
    imported.sources[module] = sources


@dataclass(frozen=True)
class _OwnFiles(MetaPathFinder):
    """Those of a plug-in's package, and of the modules and packages beside it that it imports."""

    module: str
    folder: Path | None  # None if the files have been read already
    sources: Sources

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec, top = PathFinder.find_spec(name, path), name.partition(".")[0]
        if not (spec and spec.origin and isinstance(spec.loader, SourceFileLoader)) or top == "tacitflow":
            return None
        file = Path(spec.origin)
        beside = self.folder and (file == self.folder / f"{top}.py" or file.is_relative_to(self.folder / top))
        if self.folder and (beside or top == self.module.partition(".")[0]):
            self.sources[name] = spec.origin, file.read_bytes()
        if name not in self.sources:
            return None
        spec.loader = _AsRead(name, *self.sources[name])
        return spec


class _AsRead(SourceFileLoader):
    def __init__(self, name: str, path: str, text: bytes) -> None:
        super().__init__(name, path)
        self.text = text

    def get_code(self, name: str) -> CodeType:
        return self.source_to_code(self.text, self.path)
