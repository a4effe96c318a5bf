"""Tests that an optimizer keeps the contract that runs rely on, on a tiny model.
Each failure says what to fix.

Examples:
  adabench check optimizer=my_optimizer.py:MyOptimizer
  adabench check optimizer=amsgrad optimizer.beta1=0.5
"""

import dataclasses

from rich.console import Group
from rich.table import Table

from bench.cli import Result
from bench.config.builtin_names import names
from bench.config.catalog import check_installed, find_optimizer
from bench.config.overrides import parse_single
from bench.errors import InputError, unknown
from bench.plugins.finding import is_plugin
from bench.plugins.tracebacks import explain


def main(arguments: list[str]) -> Result:
    overrides = parse_single(arguments)
    name = overrides.pop("optimizer", None)
    for key in overrides:
        if not key.startswith("optimizer."):
            raise unknown("setting", key, ["optimizer", "optimizer.lr"])
    if name is None:
        raise InputError("Name the optimizer to check, as in `check optimizer=my_optimizer.py:MyOptimizer`.")
    if name in names("optimizer") or not is_plugin("optimizer", name):
        check_installed(find_optimizer(name))  # a typo is answered before torch is imported

    from optimizers import OptimizerError
    from optimizers.checks import check

    try:
        checks = check(name, **{key.removeprefix("optimizer."): value for key, value in overrides.items()})
    except Exception as error:
        raise InputError(str(error) if isinstance(error, OptimizerError) else explain(error)) from None
    table = Table("check", "result", "", box=None, pad_edge=False)
    for each in checks:
        table.add_row(
            each.name, "passed" if each.passed else "FAILED", each.detail, style="" if each.passed else "red"
        )
    failed = sum(not each.passed for each in checks)
    view = Group(table, "", f"{name}: {len(checks) - failed} of {len(checks)} checks passed")
    return Result({"checks": [dataclasses.asdict(each) for each in checks]}, view, status=1 if failed else 0)
