"""Loads a plug-in, in a subprocess of `bench.plugins.finding`, and reports its settings and source files."""

import inspect
import json
import signal
import sys
from pathlib import Path
from typing import Any

import datamodules  # noqa: F401 (as in a run, before a plug-in's folder can offer one of that name)
from bench.errors import InputError
from bench.plugins.sources import imported_by, source_files
from bench.plugins.tracebacks import explain
from optimizers import registry
from optimizers.checks import quick_warnings
from optimizers.errors import OptimizerError
from optimizers.loading import load_object

BASE_CLASSES = {"task": "bench.tasks:Task", "measure": "bench.measures:Measurement"}
CHECK_SECONDS = 20


def inspect_plugin(kind: str, source: str) -> dict[str, Any]:
    """Returns what the plug-in declares and its source `files`, or else an `error` in one line."""
    before = set(sys.modules)
    fields: dict[str, Any]
    try:
        if kind == "optimizer":
            fields = registry.describe(source) | {"takes_task_decay": False}
        else:
            fields = _describe_class(kind, source)
    except OptimizerError as error:
        return {"error": str(error)}
    except Exception as error:
        return {"error": explain(error)}
    if not (defining := Path(fields.pop("file"))).is_file():
        return {"error": f"{source} has no source file, which a run's id needs. Put it in a .py file."}
    imported = set(sys.modules) - before
    if ":" not in source:
        owner = inspect.getmodule(registry.resolve(source))
        imported |= imported_by(defining, getattr(owner, "__package__", None) or "", set())
    return fields | {"files": source_files(defining, source, imported)}


def _describe_class(kind: str, source: str) -> dict[str, Any]:
    base = load_object(BASE_CLASSES[kind])
    found = load_object(source)
    if base not in getattr(found, "__mro__", ()):
        name = BASE_CLASSES[kind].replace(":", ".")
        raise InputError(f"{source} is not a {base.__name__.lower()}. Subclass {name}.")
    return found.describe() | {"file": str(Path(inspect.getfile(found)).resolve())}


if __name__ == "__main__":
    answer, facts = Path(sys.argv[3]), inspect_plugin(sys.argv[1], sys.argv[2])
    answer.write_text(json.dumps(facts))  # first, since the checks may hang or kill this process
    if sys.argv[1] == "optimizer" and "error" not in facts:
        signal.alarm(CHECK_SECONDS)
        answer.write_text(json.dumps(facts | {"warnings": quick_warnings(sys.argv[2])}))
