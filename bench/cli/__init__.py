"""The command line: parses, calls, prints.

A command is a module here with `main(arguments: list[str]) -> Result`, named in `COMMANDS`. It is
imported only when called, so that `--help` and typos cost nothing.
"""

import contextlib
import importlib
import os
import signal
import sys
from dataclasses import dataclass
from typing import Any

from rich.console import Console, RenderableType

from bench.errors import InputError, WorkError, unknown
from bench.results.files import to_json

COMMANDS = {
    "run": "make one run; the command word may be left out",
    "sweep": "run many settings and seeds, here or on Slurm, and print quantiles over seeds",
    "tune": "search hyperparameters on an equal budget, then score the winners on fresh seeds",
    "status": "show which runs are running, finished, diverged, paused, interrupted, crashed or pending",
    "cancel": "cancel a sweep's Slurm jobs",
    "doctor": "submit one tiny Slurm job, and say what to change before runs can work there",
    "report": "write the leaderboard as HTML, LaTeX, Markdown and CSV, with figures",
    "export": "write runs and histories as CSV or Parquet",
    "sync": "upload a results folder to W&B",
    "list": "show the tasks, optimizers and schedules with their settings",
    "check": "test that an optimizer keeps the contract that runs rely on",
    "verify": "hold theorems, ours or your own, against thousands of seeds or stored runs",
}


@dataclass
class Result:
    document: Any  # what `--json` prints
    view: RenderableType  # what a person reads; text in it is never taken for markup
    status: int = 0


def console(stderr: bool = False) -> Console:
    """Lines are not folded to 80 columns when they go to a file or a pipe."""
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal else 200
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def main(argv: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    as_json = "--json" in arguments
    try:
        with contextlib.redirect_stdout(sys.stderr):  # whatever a plug-in prints is not the result
            result = _dispatch([argument for argument in arguments if argument != "--json"])
    except (InputError, WorkError) as error:
        print(f"error: {error}", file=sys.stderr)
        if as_json:
            print(to_json({"error": str(error)}))
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    try:
        if not as_json:
            console().print(result.view, soft_wrap=isinstance(result.view, str))
        elif result.document is not None:
            print(to_json(result.document, indent=1), flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return result.status


def _dispatch(arguments: list[str]) -> Result:
    command = "run"
    if arguments and "=" not in arguments[0] and not arguments[0].startswith("-"):
        command, *arguments = arguments
    if command not in (*COMMANDS, "help"):
        raise unknown("command", command, COMMANDS)
    if command == "help" or {"-h", "--help"} & set(arguments):
        from bench.cli.help import show_help

        return show_help(command)
    return importlib.import_module(f"bench.cli.{command}").main(arguments)
