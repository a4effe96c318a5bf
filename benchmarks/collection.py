"""Which optimizer classes of pytorch-optimizer work in a plain loop, and which run here with no setting.

    python -m benchmarks.collection
    python -m benchmarks.collection AdaHessian SAM

It exits with 1 if a class that works in the plain loop does not run here.
"""

import argparse
import contextlib
import inspect
import io
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import torch

import bench
from bench.errors import InputError, WorkError
from bench.plugins.inspect_plugin import inspect_plugin
from bench.plugins.tracebacks import explain
from optimizers.loading import load_object

PACKAGE = "pytorch_optimizer"
TASK = f"{Path(__file__).resolve().parents[1] / 'examples' / 'my_task.py'}:Spirals"
WIDTH, STEPS = 8, 12


def classes() -> dict[str, type]:
    offered = vars(__import__(PACKAGE)).items()
    found = {name: each for name, each in offered if inspect.isclass(each)}
    return {name: found[name] for name in sorted(found) if issubclass(found[name], torch.optim.Optimizer)}


def plain_loop(kind: type, *, on_model: bool, with_graph: bool) -> None:
    """Trains the task's model as a user's own script would."""
    torch.manual_seed(0)
    task = load_object(TASK)(WIDTH)
    batch = task.datasets(None)[0][:64]
    optimizer = kind(task if on_model else task.parameters())
    getattr(optimizer, "train", lambda: None)()

    @torch.enable_grad()
    def closure() -> torch.Tensor:
        optimizer.zero_grad()
        loss = task.loss(batch)
        loss.backward(create_graph=with_graph)
        return loss.detach()

    for _ in range(STEPS):
        closure()
        optimizer.step(closure)


def works_in_a_plain_loop(kind: type) -> bool:
    """Whether it does on the weights or on the model, with or without the gradient's graph."""
    for on_model, with_graph in [(False, False), (False, True), (True, False)]:
        with contextlib.suppress(Exception):
            plain_loop(kind, on_model=on_model, with_graph=with_graph)
            return True
    return False


def failure_here(name: str, results: str) -> str | None:
    """Returns why a run with this class does not finish, or None if it does."""
    settings = f"task.width={WIDTH} steps={STEPS} evaluations=1 accelerator=cpu wandb.mode=disabled"
    try:
        summary = bench.run(
            f"task={TASK}", f"optimizer={PACKAGE}:{name}", f"results={results}", *settings.split()
        )
    except (InputError, WorkError) as error:
        return explain(error)
    return None if summary["status"] == "finished" else f"{summary['status']}: {summary.get('cause')}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="the classes to try; by default, all")
    names, known = parser.parse_args().names, classes()
    for name in set(names) - set(known):
        parser.error(f"{PACKAGE} has no optimizer class {name}")
    plain, failures = {}, {}
    asking_here = mock.patch("bench.plugins.finding._ask", inspect_plugin)  # spares each an import of torch
    with tempfile.TemporaryDirectory() as results, asking_here:
        for name in names or known:
            with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
                plain[name], failures[name] = works_in_a_plain_loop(known[name]), failure_here(name, results)
    running = [name for name in plain if not failures[name]]
    missed = [name for name in plain if plain[name] and failures[name]]
    print(f"These run: {', '.join(running)}\n\n| class | in a plain loop | here |\n|---|---|---|")
    for name in filter(failures.get, plain):
        print(f"| {name} | {'works' if plain[name] else 'fails'} | {failures[name]} |")
    print(
        f"\nOf {len(plain)} classes, {sum(plain.values())} work in a plain loop and {len(running)} run here."
    )
    print(f"Working in a plain loop but not here: {', '.join(missed) or 'none'}.")
    return 1 if missed else 0


if __name__ == "__main__":
    raise SystemExit(main())
