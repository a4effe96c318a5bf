"""Which files are the user's own code, and a hash of what each of them means."""

import ast
import hashlib
import sysconfig
from importlib import metadata
from pathlib import Path
from typing import Any

from bench.errors import InputError

SUITE = ("bench", "datamodules", "optimizers", "slurm", "bench.py")
LIBRARIES = [
    *(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")),
    *(Path(__file__).resolve().parents[2] / name for name in SUITE),
]


def is_library(file: Path) -> bool:
    """Whether a file belongs to Python, to an installed package or to this suite."""
    return is_installed(file) or any(file.resolve().is_relative_to(folder) for folder in LIBRARIES)


def is_installed(file: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(file.parts))


def is_code(file: Path) -> bool:
    return file.suffix.lower() in (".py", ".pyc", ".so", ".pyd")


def code_hash(path: str) -> str:
    """Hashes a source file without its comments, docstrings and formatting.

    An installed file, which nobody reformats, is hashed as it is: that is much faster. So is a file of data.
    """
    if not is_code(Path(path)):
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    content = Path(path).read_bytes().replace(b"\r\n", b"\n")
    tree = None if is_installed(Path(path)) else parsed(content)
    return hashlib.sha256(repr(_meaning(tree)).encode() if tree else content).hexdigest()


def parsed(content: bytes) -> ast.Module | None:
    try:
        return ast.parse(content)
    except (SyntaxError, ValueError):  # a compiled extension, or a fault that importing it will report
        return None


def _meaning(node: Any) -> Any:
    """Returns a syntax tree as nested lists. Empty fields are left out, since each Python adds some."""
    if isinstance(node, list):
        return [_meaning(item) for item in node if not _does_nothing(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return node
    fields = ((name, _meaning(value)) for name, value in ast.iter_fields(node))
    return [type(node).__name__, *(field for field in fields if field[1] not in (None, []))]


def _does_nothing(node: Any) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def check_unchanged(files: dict[str, str]) -> None:
    """Refuses to go on if a file no longer has the hash that it was planned with."""
    for path, planned in files.items():
        if not Path(path).is_file() or code_hash(path) != planned:
            raise InputError(f"{path} has changed since this run was planned. Run the command again.")


def check_packages(planned: dict[str, str]) -> None:
    """Refuses to go on if a package no longer has the version that is in the run's id."""
    for package, version in planned.items():
        found = next((each.version for each in metadata.distributions(name=package)), "not installed")
        if found != version:
            raise InputError(
                f"The run was planned with {package} {version}, which here is {found}. Plan it again."
            )
