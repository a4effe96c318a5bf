"""adabench: benchmarks of stochastic optimizers that measure what convergence theorems speak of."""

from __future__ import annotations

import signal
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["load", "run"]


def run(*overrides: str) -> dict[str, Any]:
    """Make one run, as in `run("optimizer=adagrad_norm", "seed=1")`, and return its summary.

    It runs in a process of its own, from the code that is on disk now.
    Raises `InputError` for a wrong setting and `WorkError` if the run crashed. A signal
    takes its usual effect once the run has saved a checkpoint.
    """
    from bench.config.hardware import this_machine
    from bench.config.overrides import parse_single
    from bench.config.resolve import resolve
    from bench.errors import WorkError
    from bench.launch.from_python import execute_apart
    from bench.results.folder import warnings_of

    resolved = resolve(parse_single(overrides), this_machine())
    summary = execute_apart(resolved)
    if summary["status"] == "crashed":
        raise WorkError(summary["cause"])
    if summary["status"] == "interrupted":
        signal.raise_signal(summary["signal"])
    for warning in warnings_of([resolved], [summary]):
        warnings.warn(warning, stacklevel=2)
    return summary


def load(results: str | Path = "results") -> pd.DataFrame:
    """The results folder as a table: a row a run or seed, a column a metric or setting."""
    from bench.results.table import read_table

    return read_table(Path(results).expanduser())
