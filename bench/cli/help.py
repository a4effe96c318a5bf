"""`--help`. A command's own help is its module's docstring, and the settings of its `Options`."""

import importlib
import textwrap

from bench.cli import COMMANDS, Result
from bench.config.builtin_names import names
from bench.config.settings import Placement, Recipe, dotted_keys

INTRODUCTION = """\
adabench benchmarks stochastic optimizers, and measures what convergence theorems speak of.

Usage: adabench [command] [key=value ...] [--json]      (in a clone: python bench.py ...)

Examples:
  adabench optimizer=adagrad_norm
  adabench task=cifar10 optimizer=amsgrad optimizer.lr=1e-3 seed=3 devices=4
  adabench optimizer=my_optimizer.py:MyOptimizer optimizer.lr=0.1
  adabench sweep optimizer=sgdm,adagrad seeds=5
  adabench list optimizer=amsgrad"""


def _section(title: str, entries: dict[str, str]) -> str:
    lines = [
        textwrap.fill(text, 100, initial_indent=f"  {key:<19} ", subsequent_indent=" " * 22)
        for key, text in entries.items()
    ]
    return "\n".join([f"{title}:", *lines])


def show_help(command: str) -> Result:
    if command in ("run", "help"):
        choices = {
            kind: f"{', '.join(names(kind))}{'' if kind == 'schedule' else ', or file.py:Name'}; "
            f"its settings are {kind}.<name>"
            for kind in ("task", "optimizer", "schedule")
        }
        settings = choices | dotted_keys(Recipe) | dotted_keys(Placement)
        parts = [INTRODUCTION, _section("Commands (each has its own --help)", COMMANDS)]
    else:
        module = importlib.import_module(f"bench.cli.{command}")
        settings = dotted_keys(module.Options) if hasattr(module, "Options") else {}
        parts = [(module.__doc__ or "").strip()]
    text = "\n\n".join([*parts, _section("Settings", settings)] if settings else parts)
    return Result({"help": text}, text)
