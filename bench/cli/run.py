"""Makes one run, and prints its scores and measurements."""

from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table

from bench.cli import Result, console
from bench.cli.progress import progress_bar
from bench.cli.warner import Warner
from bench.config.identity import Run
from bench.config.overrides import parse_single
from bench.config.process_layout import launched_layout
from bench.config.resolve import resolve
from bench.launch.execute import execute
from bench.launch.signals import Stop
from bench.metrics import Metrics, is_interval_end
from bench.results.folder import folder_of


def main(arguments: list[str]) -> Result:
    run = resolve(parse_single(arguments))
    layout = launched_layout(run.placement)
    heading = run.heading()
    title = f"{heading['task']}, {heading['optimizer']}, seed {run.seed}"
    warner = Warner()
    with Stop().listening(then_ignore=True) as stop, progress_bar(title, "steps") as on_progress:
        summary = execute(run, stop, warner.early([run], on_progress))
    status = {"crashed": 1, "interrupted": 128 + summary.get("signal", 0)}.get(summary["status"], 0)
    if summary["status"] == "crashed":  # on every rank, since rank 0 may be the one that is gone
        console(stderr=True).print(f"error: {summary['cause']}", soft_wrap=True)
    if layout and not layout.leads:
        return Result(None, Group(), status)
    warner.finish([run], [summary])
    return Result(summary, _view(title, run, summary), status)


def _view(title: str, run: Run, summary: dict[str, Any]) -> RenderableType:
    steps = f"{summary['steps']:,} steps"
    match summary["status"]:
        case "finished":
            timing = summary["timing"]
            seconds = sum(timing.values())
            share = timing["diagnostics"] / seconds if seconds else 0
            first = f"{title}: finished {steps} in {seconds:,.0f} s ({share:.0%} in diagnostics)"
            return Group(
                first,
                "",
                _table(summary, folder_of(run).read_declared()),
                "",
                f"Saved in {folder_of(run).path}",
            )
        case "diverged":
            return f"{title}: diverged, since {summary['cause']}. Try a smaller optimizer.lr."
        case "interrupted":
            return f"{title}: {summary['cause']} after {steps}. The same command goes on from there."
    return f"{title}: crashed after {steps}. The log is {folder_of(run).log}"


def _table(summary: dict[str, Any], declared: Metrics) -> Table:
    import numpy as np

    from bench.results.estimates import estimates_of, estimator_of

    metrics = summary["metrics"] | {"estimator": estimator_of(summary), "steps": summary["steps"]}
    table = Table("measure", "value", "key", box=None, pad_edge=False)
    for name, metric in declared.items():
        is_shown_beside_another = name.endswith(("_se", "_ceiling")) and name.rpartition("_")[0] in metrics
        if name not in metrics or is_shown_beside_another or is_interval_end(name):
            continue
        value = metric.show(metrics[name])
        if found := estimates_of(name, lambda key: np.array([metrics.get(key)], dtype=float)):
            (low,), (high,) = found.low, found.high
            value = f"{value} (95%: {low:.3g} to {high:.3g})" if low else metric.show_below(high)
        if metrics.get(f"{name}_ceiling") is not None:
            value += f" (clipping caps it at {metric.show(metrics[f'{name}_ceiling'])})"
        table.add_row(metric.label, value, name, style="bold" if metric.headline else None)
    return table
