"""adabench: benchmarks of stochastic optimizers that measure what convergence theorems speak of."""

from __future__ import annotations

import gc
import signal
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["load", "run"]


def run(*overrides: str) -> dict[str, Any]:
    """Make one run, as in `run("optimizer=adagrad_norm", "seed=1")`, and return its summary.

    Raises `InputError` for a wrong setting and `WorkError` if the run crashed. A signal
    takes its usual effect once the run has saved a checkpoint.
    """
    from bench.config.overrides import parse_single
    from bench.config.resolve import resolve
    from bench.errors import WorkError
    from bench.launch.execute import execute
    from bench.results.folder import warnings_of

    try:
        summary = execute(resolved := resolve(parse_single(overrides)))
    finally:
        gc.unfreeze()  # importing torch froze the caller's objects too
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
