"""Follows each page in an empty folder. docs/architecture.md says what is taken from a page."""

import argparse
import ast
import contextlib
import importlib
import itertools
import re
import runpy
import shutil
import subprocess
import sys

import pytest

from bench.cli import COMMANDS, main
from bench.config.catalog import find_task
from bench.config.overrides import parse_single, values
from bench.config.resolve import DEFAULTS
from bench.config.settings import build
from bench.errors import InputError
from bench.sweeps.options import TuneOptions
from bench.sweeps.request import read_request
from bench.theory.claims import select
from tests.docs.pages import PAGES, ROOT, Block, steps

PDFLATEX, PDFTOTEXT = shutil.which("pdflatex"), shutil.which("pdftotext")
OURS = re.compile(r"adabench|bench\.py|bench|benchmarks[/.][\w.]+")
# They prepare or test an environment, which tests/test_install.py and .ci/run do in their own ways.
NOT_RUN = (". ", "cd ", "export ", "git clone ", "pip ", "pytest ", "python -m venv ", "wandb login ")
SMALL = {"steps": 2, "evaluations": 1, "devices": 1, "nodes": 1, "compile": "false", "wandb.mode": "disabled"}
SMALLER_SWEEP = {
    "run": {},
    "sweep": {"seeds": 1},
    "tune": {"seeds": 1, "trials": 6, "evaluations": 4, "steps": 4, "trial_seeds": 1},
}


class ArgumentsAreRight(BaseException):
    pass


def settings(arguments):
    return dict(argument.split("=", 1) for argument in arguments if "=" in argument)


def adabench(command, given):
    assert main([command, *(f"{key}={value}" for key, value in given.items())]) == 0, given


class Reader:
    def __init__(self, folder, tiny, monkeypatch):
        self.folder, self.tiny, self.monkeypatch = folder, tiny, monkeypatch

    def read(self, block):
        if block.name:
            (self.folder / block.name).write_text(block.text, encoding="utf-8")
        elif block.language == "python":
            imports = [
                line for line in ast.parse(block.text).body if isinstance(line, ast.Import | ast.ImportFrom)
            ]
            exec(compile(ast.Module(imports, []), "<page>", "exec"), {})

    def type(self, words):
        if f"{' '.join(words)} ".startswith(NOT_RUN):
            return
        if words[0] == "pdflatex":
            return self.typeset(words[1:])
        ours = list(itertools.dropwhile(lambda word: not OURS.fullmatch(word), words))
        if not ours:
            assert (ROOT / words[0]).is_file(), f"{words} is no known command; put other text in a fence"
        elif ours[0].startswith("benchmarks"):
            self.parse_only(ours[0].removesuffix(".py").replace("/", "."), ours[1:])
        elif "--help" in ours:
            assert main(ours[1:]) == 0
        else:
            command, *arguments = ours[1:] if ours[1:] and ours[1] in COMMANDS else ["run", *ours[1:]]
            assert all("=" in argument or argument == "--json" for argument in arguments), words
            self.call(command, settings(arguments))

    def call(self, command, given):
        if command in SMALLER_SWEEP:
            return self.train(command, given)
        if command == "sync":  # tests/tracking has its server
            options = importlib.import_module("bench.cli.sync").Options
            return build(options, parse_single(f"{key}={value}" for key, value in given.items()))
        if command == "doctor":  # tests/slurm has its cluster
            return self.stops_at_slurm(command, given)
        if command == "verify":
            own = [name for name in select(given.get("claims", "li").split(",")) if ":" in name]
            given |= {} if "runs" in given else {"claims": ",".join(own) or "li_example_1", "seeds": 12}
        elif not (results := self.folder / given.get("results", "results")).exists():
            shutil.copytree(ROOT / "tests/formats/1", results)
        adabench(command, given | {"figures": 0} if command == "report" else given)

    def stops_at_slurm(self, command, given):
        with pytest.raises(InputError, match="sbatch is not on the PATH"):
            importlib.import_module(f"bench.cli.{command}").main(
                [f"{key}={value}" for key, value in given.items()]
            )

    def train(self, command, given):
        asked = read_request([f"{key}={value}" for key, value in given.items()], TuneOptions).settings
        task = find_task(values(asked.get("task", DEFAULTS["task"]))[0])
        tiny = settings(self.tiny.get(task.name) or self.tiny.get(task.family, ()))
        tiny = {key: tiny[key] for key in tiny if key == "data" or key.startswith("task.")}
        here = {"accelerator": "cpu"} | ({"data": tiny["data"]} if "data" in asked else {})
        if command == "run":
            parse_single(f"{key}={value}" for key, value in given.items())
        adabench("sweep" if command == "run" else command, given | here | {"dry_run": "true"})

        kept = {
            key: given[key] for key in given if key.partition(".")[0] not in ("epochs", "seed", "launcher")
        }
        local = {} if command == "run" else {"launcher": "local"}
        small = SMALL | SMALLER_SWEEP[command] | {"batch_size": 8, "accumulate": 1, "precision": 32}
        adabench(command, kept | here | local | small | tiny)

    def parse_only(self, module, arguments):
        def parse_and_stop(parser, parse=argparse.ArgumentParser.parse_args):
            parse(parser)
            raise ArgumentsAreRight

        path = ROOT / f"{module.replace('.', '/')}.py"
        assert "parse_args()" in path.read_text(encoding="utf-8"), f"{path} would run at its full size"
        with self.monkeypatch.context() as patch, pytest.raises(ArgumentsAreRight):
            patch.setattr(sys, "argv", [str(path), *arguments])
            patch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
            patch.syspath_prepend(path.parent)
            runpy.run_path(str(path), run_name="__main__")

    def typeset(self, arguments):
        if not (PDFLATEX and PDFTOTEXT):
            pytest.skip("needs pdflatex and pdftotext")
        subprocess.run([PDFLATEX, "-halt-on-error", *arguments], stdin=subprocess.DEVNULL, check=True)


@pytest.fixture
def follow(tmp_path, tiny_text, tiny_images, tiny_gpt, tiny_vit, quick_plugins, in_this_process, monkeypatch):
    for name in ("benchmarks", "configs", "examples"):
        shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.setenv("PATH", str(tmp_path))  # no page can reach a real Slurm
    monkeypatch.setattr(sys, "path", sys.path.copy())
    tiny = {"text": tiny_text, "image": tiny_images, "transformer": tiny_gpt, "vit_cifar10": tiny_vit}
    reader = Reader(tmp_path, tiny, monkeypatch)

    def follow(page):
        for step in steps(page):
            print("$", step)
            reader.read(step) if isinstance(step, Block) else reader.type(step)

    with contextlib.chdir(tmp_path):
        yield follow


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.name != "compare.md"], ids=lambda page: page.name
)
def test_a_pages_commands_work(page, follow):
    follow(page)


def test_the_walk_through_ends_in_a_pdf_with_every_optimizer(follow):
    follow(ROOT / "docs/compare.md")
    text = subprocess.check_output([PDFTOTEXT, "paper.pdf", "-"], text=True)
    assert all(name in text for name in ("SignSGD", "adamw", "sgdm", "perplexity"))


@pytest.mark.parametrize(
    "text",
    [
        "    adabench sweep optimizer=sgdn",
        "    cd here && python bench.py swep",
        "    adabench epochs=-1",
        "Run `adabench report quantile=0.9`.",
        "| a |\n|---|\n| `python benchmarks/seeds.py --no-such-option` |",
        "```sh\nadabnech list\n```",
        "```python\nfrom bench import gone\n```",
    ],
)
def test_a_stale_command_fails(text, follow, tmp_path):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises((AssertionError, ImportError, SystemExit)):
        follow(tmp_path / "page.md")
