"""Which files are the user's own code, and whether they are still what a run's id names."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from bench.errors import InputError

LIBRARIES = [
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
    *(Path(__file__).parents[2] / name for name in ("bench", "datamodules", "optimizers", "bench.py")),
]


def is_library(file: Path) -> bool:
    """Whether a file belongs to Python, to an installed package or to this suite."""
    return "site-packages" in file.parts or any(file.is_relative_to(folder) for folder in LIBRARIES)


def file_hash(path: str) -> str:
    """Hashes a source file, whatever its line ends."""
    return hashlib.sha256(Path(path).read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def check_unchanged(files: dict[str, str]) -> None:
    """Refuses to go on if a file no longer has the hash that it was planned with."""
    for path, planned in files.items():
        if not Path(path).is_file() or file_hash(path) != planned:
            raise InputError(f"{path} has changed since this run was planned. Run the command again.")


def imported_by(file: Path, package: str, found: set[str]) -> set[str]:
    """Follows a file's import statements, which a script that registers an optimizer has run already."""
    if file.suffix != ".py" or is_library(file):
        return found
    for name in _import_names(file, package):
        if name not in found and isinstance(path := getattr(sys.modules.get(name), "__file__", None), str):
            found.add(name)
            imported_by(Path(path), sys.modules[name].__package__ or "", found)
    return found


def _import_names(file: Path, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package.rsplit(".", node.level - 1)[0] if node.level else ""
            module = ".".join(filter(None, [base, node.module]))
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def source_files(defining: Path, source: str, imported: set[str]) -> list[str]:
    """Returns the plug-in's file and the user's modules that it imports. Editing any changes its id."""
    modules = {name: getattr(sys.modules.get(name), "__file__", None) for name in imported}
    package = source.partition(":")[0].partition(".")[0]
    own = {
        Path(file).resolve()
        for name, file in modules.items()
        if isinstance(file, str)
        and file.endswith(".py")
        and Path(file).is_file()
        and not name.startswith("_remote_module_")  # torch 2.9 generates it in a temporary folder
        and (not is_library(Path(file)) or (name.partition(".")[0] == package and package != "torch"))
    }
    return sorted(str(file) for file in own | {defining})
