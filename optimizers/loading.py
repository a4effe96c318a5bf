"""Finds the object that `file.py:Name` or `package.module:Name` names."""

import hashlib
import importlib
import importlib.machinery
import importlib.util
import os
import sys
import weakref
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from optimizers.errors import OptimizerError, suggestion

FILE_PREFIX = "_plugin_"  # of the name of a module that is loaded as `file.py:Name`
# Each has a method `on_import(module)`, which is called once a module of the user's has been executed.
import_watchers: "weakref.WeakSet[Any]" = weakref.WeakSet()


class _FromSource(importlib.machinery.SourceFileLoader):
    """Ignores bytecode, which misses an edit that keeps the file's size and falls in the same second."""

    source = b""

    def get_code(self, fullname: str) -> CodeType:
        self.source = self.get_data(self.path)
        return compile(self.source, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        for folder in getattr(module, "__path__", []):  # a package's modules are read in the same way
            sys.path_importer_cache[folder] = source_finder(folder)
        super().exec_module(module)
        for watcher in list(import_watchers):
            watcher.on_import(module)

    def is_stale(self) -> bool:
        path = Path(self.path)
        return not path.is_file() or path.read_bytes() != self.source


def source_finder(folder: str) -> importlib.machinery.FileFinder:
    """Returns a finder of the folder's modules that reads their source anew, whatever bytecode there is."""
    extensions = importlib.machinery.ExtensionFileLoader, importlib.machinery.EXTENSION_SUFFIXES
    return importlib.machinery.FileFinder(
        folder, extensions, (_FromSource, importlib.machinery.SOURCE_SUFFIXES)
    )


def own_modules() -> dict[str, ModuleType]:
    """Returns the user's modules that have been imported by name."""
    modules = _loaded_from_source()
    return {name: modules[name] for name in sorted(modules) if not name.startswith(FILE_PREFIX)}


def _loaded_from_source() -> dict[str, ModuleType]:
    return {
        name: module
        for name, module in sys.modules.copy().items()
        if type(module) is ModuleType and type(module.__loader__) is _FromSource
    }


def import_own(name: str) -> None:
    """Imports a module if it is one of the user's. The name may come from a checkpoint."""
    top = name.partition(".")[0]
    spec = None if name in sys.modules else importlib.util.find_spec(top)
    is_own_folder = spec and not spec.origin and "-packages" not in str(spec.submodule_search_locations)
    if spec and (isinstance(spec.loader, _FromSource) or is_own_folder):
        importlib.import_module(name)


def load_object(spec: str) -> Any:
    """Imports and returns the object. A wrong `spec` is an `OptimizerError`; other exceptions propagate."""
    where, _, name = spec.rpartition(":")
    if not where or not name:
        raise OptimizerError(f"'{spec}' names no object; write file.py:Name or package.module:Name")
    module = _load_file(where) if where.lower().endswith(".py") else _import(where)
    if not hasattr(module, name):
        public = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise OptimizerError(f"{where} has no '{name}'; {suggestion(name, public)}")
    return getattr(module, name)


def _import(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise OptimizerError(f"'{name}' is neither a .py file nor the name of a module")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise OptimizerError(
            f"no module named '{name}'; install it, or give a file as file.py:Name"
        ) from None


def _load_file(where: str) -> ModuleType:
    path = Path(where).expanduser().resolve()
    if not path.is_file():
        raise OptimizerError(f"no such file: {path}; a relative path starts from the current folder")
    _forget_outdated(path.parent)
    name = f"{FILE_PREFIX}{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
    return sys.modules.get(name) or _execute(name, path)


def _forget_outdated(folder: Path) -> None:
    """Forgets all of the user's modules once one is edited, and those that `folder` has its own of."""
    loaders: dict[str, Any] = {name: module.__loader__ for name, module in _loaded_from_source().items()}
    edited = any(loader.is_stale() for loader in loaders.values())
    outdated = set()
    for name, loader in loaders.items():
        top = name.partition(".")[0]
        namesakes = [path for path in (folder / f"{top}.py", *(folder / top).glob("*.py")) if path.is_file()]
        is_foreign = Path(loader.path) != folder / f"{top}.py" and not Path(loader.path).is_relative_to(
            folder / top
        )
        if edited or (is_foreign and namesakes):
            outdated |= {name, top}
    for name in outdated - {"bench", "datamodules", "optimizers", "slurm"}:
        sys.modules.pop(name, None)


def _execute(name: str, path: Path) -> ModuleType:
    loader = _FromSource(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    folder = str(path.parent)
    sys.path_importer_cache[folder] = source_finder(folder)
    sys.path.insert(0, folder)
    try:
        loader.exec_module(module)
    except BaseException as error:
        del sys.modules[name]
        if isinstance(error, ImportError):
            _refuse_if_hidden(path.parent, (error.name or "").partition(".")[0])
        raise
    finally:
        # Last, the folder still serves imports inside functions, and hides no installed package.
        sys.path.remove(folder)
        if folder not in sys.path:
            sys.path.append(folder)
    return module


def _refuse_if_hidden(folder: Path, name: str) -> None:
    """A project's own `datamodules/` or `optimizers.py` cannot be imported once ours is."""
    loaded = getattr(sys.modules.get(name), "__file__", None)
    for own in (folder / name, folder / f"{name}.py"):
        if loaded and own.exists() and not Path(loaded).resolve().is_relative_to(own.resolve()):
            raise OptimizerError(f"{own} cannot be imported, since '{name}' is {loaded} here; rename yours")
