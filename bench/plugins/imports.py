"""Finds all that a plug-in can import, by reading its files: an import inside `step` has not yet run."""

import ast
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path

from bench.plugins.sources import SUITE, is_code, is_library, parsed

COMPUTED_IMPORT = re.compile(
    rb"import_module|__import__|spec_from_file_location|SourceFileLoader|runpy|\bexec\("
)
WRITING_CALL = re.compile(
    r"write|save|dump|to_(csv|json|pickle|parquet)|tofile|touch|FileHandler|basicConfig|connect"
)
# Every run uses these, so they are no part of a plug-in. The summary's `environment` has their versions.
PLATFORM = {"torch", "numpy", "lightning", *SUITE, *sys.stdlib_module_names}


@dataclass
class Imports:
    files: set[Path] = field(default_factory=set)  # the user's own
    libraries: set[str] = field(default_factory=set)  # top-level names
    modules: dict[str, str] = field(default_factory=dict)  # where each of the user's top-level modules is
    late: set[str] = field(default_factory=set)  # those of them that a function imports
    named: set[Path] = field(default_factory=set)  # other files, whose names stand in their strings
    may_write: bool = False  # whether one of those could be an output

    def follow(self, files: Iterable[Path], is_late: bool = False) -> None:
        """Adds the user's `files`, and all that they import in turn."""
        for file in files:
            if (file := file.resolve()) in self.files or is_library(file):
                continue
            self.files.add(file)
            content = file.read_bytes() if is_code(file) else b""
            if not (tree := parsed(content)):
                continue
            in_functions = {
                node
                for function in ast.walk(tree)
                if isinstance(function, ast.FunctionDef)
                for node in ast.walk(function)
            }
            reads_strings = bool(COMPUTED_IMPORT.search(content))
            for node in ast.walk(tree):
                self._note_named_file(node, file)
                self._follow_node(node, file, is_late or node in in_functions, reads_strings)

    def _note_named_file(self, node: ast.AST, file: Path) -> None:
        if isinstance(node, ast.Call):
            function = ast.unparse(node.func).rpartition(".")[2]
            modes = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
            opens_to_write = "open" in function and any(
                re.fullmatch("[wax]b?t?[+]?|rb?[+]b?", str(m)) for m in modes
            )
            self.may_write |= opens_to_write or bool(WRITING_CALL.search(function))
        elif isinstance(node, ast.Constant) and re.fullmatch(
            r"[\w ./-]{1,200}\.[a-zA-Z]\w*", name := str(node.value)
        ):
            found = (path.resolve() for path in (file.parent / name, Path(name)) if os.path.isfile(path))  # noqa: PTH113
            self.named |= {path for path in found if not is_code(path) and not is_library(path)}

    def inputs(self) -> set[Path]:
        """Returns the files of data that the code names. If it writes any file, only a run can tell."""
        return set() if self.may_write else self.named

    def _follow_node(self, node: ast.AST, file: Path, is_late: bool, reads_strings: bool) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                self.follow_name(alias.name, None, is_late)
        elif isinstance(node, ast.ImportFrom):
            start = file.parents[node.level - 1] if 0 < node.level <= len(file.parents) else None
            self.follow(start.glob("__init__.py") if start else [], is_late)
            for alias in node.names:
                self.follow_name(f"{node.module or ''}.{alias.name}".lstrip("."), start, is_late)
        elif reads_strings and isinstance(node, ast.Constant) and isinstance(node.value, str):
            if re.fullmatch(r"[\w./-]{1,200}\.py", node.value):
                self.follow(filter(Path.is_file, [file.parent / node.value, Path(node.value)]), True)
            elif re.fullmatch(r"\.?\w[\w.]{0,200}", node.value):  # "rules." may go on with any module's name
                name = node.value.lstrip(".") + "*" * node.value.endswith(".")
                self.follow_name(name, file.parent if node.value[0] == "." else None, True, is_guess=True)

    def follow_name(
        self, name: str, start: Path | None = None, is_late: bool = False, is_guess: bool = False
    ) -> None:
        """Follows a dotted name from the folder `start`, or else from the import path."""
        top, found = name.partition(".")[0], list(_files_along(name.split("."), start))
        own = [path for path in found if not is_library(path)]
        self.follow(own, is_late)
        if own and not start:
            self.modules[top] = str(own[0].resolve())
            self.late |= {top} if is_late else set()
        elif found and not start and not is_guess:
            self.libraries.add(top)

    def packages(self) -> dict[str, str]:
        """Returns the version of each installed package that the plug-in brings in."""
        wanted = self.libraries - PLATFORM
        owners = metadata.packages_distributions() if wanted else {}
        return {name: metadata.version(name) for top in sorted(wanted) for name in owners.get(top, [])}


def _files_along(parts: list[str], start: Path | None) -> Iterator[Path]:
    """Yields the file of each package and module on the way to a name, and imports none of them."""
    folders = [str(start)] if start else None
    for part in parts:
        if part == "*":
            yield from (path for folder in folders or [] for path in sorted(Path(folder).glob("*.py")))
            return
        try:
            spec = importlib.util.find_spec(part) if folders is None else PathFinder.find_spec(part, folders)
        except (ImportError, ValueError):
            return
        if spec and spec.has_location and spec.origin and Path(spec.origin).is_file():
            yield Path(spec.origin)
        if not spec or spec.submodule_search_locations is None:
            return
        # A namespace package below the top would look its folders up anew, under the wrong name.
        folders = (
            list(spec.submodule_search_locations)
            if folders is None
            else [f"{each}/{part}" for each in folders]
        )
