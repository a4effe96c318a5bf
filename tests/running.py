"""Runs for tests: in this process, or as real processes forked from one that has already imported torch."""

import json
import multiprocessing
import os
import socket
import tempfile
from pathlib import Path

import torch

from bench.cli import main
from bench.config.overrides import parse_single
from bench.config.resolve import resolve
from bench.errors import WorkError
from bench.launch.execute import execute
from bench.plugins import finding
from bench.plugins.inspect_plugin import inspect_plugin
from bench.results.folder import RunFolder

ROOT = Path(__file__).parents[1]
PLUGINS = ROOT / "tests" / "plugins.py"
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload([__name__, "bench.training.engine", "torch._dynamo"])


def merged(*arguments):
    """Later arguments replace earlier ones of the same key."""
    return list({argument.partition("=")[0]: argument for argument in arguments}.values())


def custom(task, *arguments):
    return merged(
        f"task={PLUGINS}:{task}", "optimizer=sgdm", "accelerator=cpu", "wandb.mode=disabled", *arguments
    )


def run(results, *arguments):
    """As `bench.run`, but in this process, where a test can patch it and no worker has to start."""
    summary = execute(resolve(parse_single(merged(f"results={results}", "checkpoint.keep=true", *arguments))))
    if summary["status"] == "crashed":
        raise WorkError(summary["cause"])
    return summary


def only_folder(results):
    (path,) = (results / "runs").iterdir()
    return RunFolder(path)


def stored(results):
    """All that must not depend on how a run was interrupted."""
    folder = only_folder(results)
    summary, state = folder.read_summary(), torch.load(folder.checkpoint, weights_only=False)["module"]
    assert summary["status"] == "finished", summary.get("cause")
    tensors = state["task"] | dict(enumerate(state["carry"]))
    return {
        "weights": {name: tensor.tolist() for name, tensor in tensors.items()},
        "history": folder.read_history(),
        **{key: summary[key] for key in ("metrics", "layers", "steps", "iterate_step")},
    }


def weights(results):
    state = torch.load(only_folder(results).checkpoint, weights_only=False)["module"]["task"]
    return torch.cat([tensor.flatten().double() for tensor in state.values()])


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def _child(arguments, variables, scratch, before):
    os.environ.update(variables)
    for number, name in enumerate(["stdout", "stderr"], start=1):
        os.dup2(os.open(Path(scratch) / name, os.O_WRONLY | os.O_CREAT), number)
    finding._ask = inspect_plugin
    if before:
        before()
    raise SystemExit(main(arguments))


class Command:
    """`adabench results=… arguments --json`, started as a process of its own."""

    def __init__(self, results, *arguments, before=None, **variables):
        self._scratch = tempfile.TemporaryDirectory()
        arguments = [*merged(f"results={results}", "checkpoint.keep=true", *arguments), "--json"]
        variables = dict(os.environ) | {name: str(value) for name, value in variables.items()}
        self.process = FORKS.Process(target=_child, args=(arguments, variables, self._scratch.name, before))
        self.process.start()

    def wait(self, seconds=180):
        self.process.join(seconds)
        if self.process.is_alive():
            self.process.kill()
            raise AssertionError(f"the command hangs: {self.stderr}")
        return self.process.exitcode

    @property
    def stdout(self):
        return (Path(self._scratch.name) / "stdout").read_text()

    @property
    def stderr(self):
        return (Path(self._scratch.name) / "stderr").read_text()

    @property
    def summary(self):
        return json.loads(self.stdout)


def launch(count, results, *arguments, **variables):
    """The ranks of one run, with the variables that torchrun would set."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "GLOO_SOCKET_IFNAME": "lo"}
    shared |= {"WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count} | variables
    return [Command(results, *arguments, RANK=rank, LOCAL_RANK=rank, **shared) for rank in range(count)]


def statuses(commands):
    return [command.wait() for command in commands]
