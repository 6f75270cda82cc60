"""Importing the modules that `--plugin` names. Nothing else in tacitflow imports a name that a user gives."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path

from tacitflow.utils.errors import InputError


def import_plugins(names: Iterable[str]) -> None:
    """Each name is a module, installed or in the working folder, or the path of a `.py` file."""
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
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise InputError(f"--plugin: cannot import {name}: {error}.") from error
