"""Loads a plug-in, in a subprocess of `bench.plugins.finding`, and reports its settings and source files."""

import inspect
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

import datamodules  # noqa: F401 (as in a run, before a plug-in's folder can offer one of that name)
from bench.errors import InputError
from bench.plugins.executed import watching
from bench.plugins.imports import PLATFORM, Imports
from bench.plugins.opened import noting_files
from bench.plugins.registered import register_pickled
from bench.plugins.sources import is_library
from bench.plugins.tracebacks import explain
from bench.processes import exit_with_parent, import_without_gc
from optimizers import registry
from optimizers.checks import quick_warnings
from optimizers.errors import OptimizerError
from optimizers.loading import load_object

BASE_CLASSES = {"task": ("bench.tasks:Task", "bench.lab:Problem"), "measure": ("bench.measures:Measurement",)}
DESCRIBERS = {"bench.lab:Problem": "bench.lab.building:describe_problem"}  # the others have a method
SLOW_IMPORTS = {"optimizer": "torch._dynamo", "task": "bench.tasks", "measure": "bench.measures"}
CHECK_SECONDS = 20


def inspect_plugin(kind: str, source: str, packed: dict[str, Any] | None = None) -> dict[str, Any]:
    """Returns what the plug-in declares and what it imports, or else an `error` in one line.

    `packed` is for an optimizer that the caller has registered, from `bench.plugins.registered`.
    """
    executed: list[Path] = []
    written: list[Path] = []
    fields: dict[str, Any]
    try:
        with watching(executed.append), noting_files(executed, written):
            if packed:
                register_pickled(source, packed["pickled"])
            fields = registry.describe(source) if kind == "optimizer" else _describe_class(kind, source)
    except OptimizerError as error:
        return {"error": str(error)}
    except Exception as error:
        return {"error": explain(error)}
    defining = fields.pop("file")
    if not (defining := Path(packed["file"] if packed else defining)).is_file():
        return {"error": f"{source} has no source file, which a run's id needs. Put it in a .py file."}
    return fields | _imports_of(source, defining, executed) | {"has_written": bool(written)}


def _imports_of(source: str, defining: Path, executed: list[Path]) -> dict[str, Any]:
    """Returns the plug-in's files, its own first, with the packages and modules that it imports."""
    where, imports = source.rpartition(":")[0], Imports()
    own = Path(where).resolve() if where.endswith(".py") else defining
    imports.follow([own, defining, *executed])
    if where and not where.endswith(".py"):
        imports.follow_name(where)
    # An installed plug-in's package is known by its files too, in case someone edits them in place.
    loaded = {name: getattr(module, "__file__", None) for name, module in list(sys.modules.items())}
    package = next(
        (name.partition(".")[0] for name, file in loaded.items() if file == str(defining)), "torch"
    )
    if is_library(defining) and package not in PLATFORM:
        imports.libraries.add(package)
        imports.files |= {
            Path(file) for name, file in loaded.items() if file and name.partition(".")[0] == package
        }
    return {
        "files": [
            str(path) for path in dict.fromkeys([own, defining, *sorted(imports.files | imports.inputs())])
        ],
        "packages": imports.packages(),
        "modules": imports.modules,
        "late_modules": sorted(imports.late),
    }


def _describe_class(kind: str, source: str) -> dict[str, Any]:
    bases = {load_object(name): name for name in BASE_CLASSES[kind]}
    found = load_object(source)
    if not (base := next((bases[each] for each in getattr(found, "__mro__", ()) if each in bases), None)):
        names = " or ".join(BASE_CLASSES[kind]).replace(":", ".")
        raise InputError(f"{source} is not a {next(iter(bases)).__name__.lower()}. Subclass {names}.")
    fields = load_object(DESCRIBERS[base])(source) if base in DESCRIBERS else found.describe()
    return fields | {"file": str(Path(inspect.getfile(found)).resolve())}


if __name__ == "__main__":
    exit_with_parent(os.getppid())
    import_without_gc(SLOW_IMPORTS[sys.argv[1]])
    answer, facts = Path(sys.argv[3]), inspect_plugin(sys.argv[1], sys.argv[2], json.load(sys.stdin))
    answer.write_text(json.dumps(facts))  # first, since the checks may hang or kill this process
    if sys.argv[1] == "optimizer" and "error" not in facts:
        signal.alarm(CHECK_SECONDS)
        answer.write_text(json.dumps(facts | {"warnings": quick_warnings(sys.argv[2])}))
