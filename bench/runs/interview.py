"""Loads a plug-in, in a subprocess of `bench.runs.plugins`, and reports its settings and source files."""

import ast
import inspect
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datamodules  # noqa: F401 (as in a run, before a plug-in's folder can offer one of that name)
import optimizers
from bench.errors import InputError
from bench.metrics import METRICS
from bench.runs.log import LIBRARIES, explain
from optimizers.hyperparameters import as_json
from optimizers.loading import load_object
from optimizers.registry import resolve


def interview(kind: str, source: str) -> dict[str, Any]:
    before = set(sys.modules)
    try:
        facts = optimizers.describe(source) if kind == "optimizer" else _describe_task(source)
    except optimizers.OptimizerError as error:
        return {"error": str(error)}
    except Exception as error:
        return {"error": explain(error)}
    if not facts["file"] or not Path(facts["file"]).is_file():
        return {"error": f"{source} has no source file, which a run's id needs. Put it in a .py file."}
    defining = Path(facts["file"])
    imported = set(sys.modules) - before
    if ":" not in source:
        owner = inspect.getmodule(resolve(source))
        imported |= _imported_by(defining, getattr(owner, "__package__", None) or "", set())
    return facts | {"files": _source_files(defining, source, imported)}


def _imported_by(file: Path, package: str, found: set[str]) -> set[str]:
    """Reads import statements: a script that registers an optimizer ran them before it is asked."""
    if file.suffix != ".py" or _is_library(file):
        return found
    for name in _import_names(file, package):
        if name not in found and isinstance(path := getattr(sys.modules.get(name), "__file__", None), str):
            found.add(name)
            _imported_by(Path(path), sys.modules[name].__package__ or "", found)
    return found


def _import_names(file: Path, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package.rsplit(".", node.level - 1)[0] if node.level else ""
            module = ".".join(filter(None, [base, node.module]))
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _source_files(defining: Path, source: str, imported: set[str]) -> list[str]:
    """The plug-in's file and the user's modules that it imports: editing any makes it another plug-in."""
    modules = {name: getattr(sys.modules.get(name), "__file__", None) for name in imported}
    package = source.partition(":")[0].partition(".")[0]
    own = {
        Path(file).resolve()
        for name, file in modules.items()
        if isinstance(file, str)
        and file.endswith(".py")
        and Path(file).is_file()
        and not name.startswith("_remote_module_")  # torch 2.9 generates it in a temporary folder
        and (not _is_library(Path(file)) or (name.partition(".")[0] == package and package != "torch"))
    }
    return sorted(str(file) for file in own | {defining})


def _is_library(file: Path) -> bool:
    return "site-packages" in file.parts or any(file.is_relative_to(folder) for folder in LIBRARIES)


def _describe_task(source: str) -> dict[str, Any]:
    from bench.tasks.task import Task, has_batch_norm

    task = load_object(source)
    if not (inspect.isclass(task) and issubclass(task, Task)):
        raise InputError(f"{source} is not a task. Subclass bench.tasks.Task.")
    if task.objective not in METRICS or not task.objective.startswith("val_"):
        raise InputError(f"{source} has objective = {task.objective!r}. Use val_loss or val_accuracy.")
    named = {
        name: parameter.default
        for name, parameter in inspect.signature(task).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }
    required = [name for name, default in named.items() if default is inspect.Parameter.empty]
    length = {} if {"steps", "epochs"} & task.recipe.keys() else {"steps": Task.recipe["steps"]}
    return {
        "family": "custom",
        "settings": as_json({name: default for name, default in named.items() if name not in required}),
        "required": required,
        "recipe": {"batch_size": Task.recipe["batch_size"]} | length | task.recipe,
        "objective": task.objective,
        "batch_norm": task.batch_norm or (not required and has_batch_norm(task())),
        "file": str(Path(inspect.getfile(task)).resolve()),
    }


if __name__ == "__main__":
    Path(sys.argv[3]).write_text(json.dumps(interview(sys.argv[1], sys.argv[2])))
