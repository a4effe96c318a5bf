import json
import os
import pty
import subprocess
import sys

import pytest

from bench.cli import COMMANDS, main
from bench.config.builtin_names import names
from tests.running import ROOT, merged

KEYS = """s s_normalized s_slope s_mean g_inf avg_sq_grad_norm avg_sq_grad_norm_se min_sq_grad_norm
noise_variance avg_sq_minibatch_grad_norm clipped_fraction train_loss val_loss test_loss val_perplexity
test_perplexity"""
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from bench.cli import main; sys.exit(main())"


def test_real_penn_treebank_on_a_terminal(tmp_path):
    """As a user starts it: in a folder of their own, with W&B at its default, and not logged in."""
    (tmp_path / "optimizers.py").write_text("raise SystemExit('the wrong optimizers')")
    arguments = ["steps=40", "evaluations=1", "task.embedding=16", "task.hidden=16", "accelerator=cpu"]
    reading, writing = pty.openpty()
    command = [sys.executable, ROOT / "bench.py", "optimizer=adagrad_norm", *arguments]
    variables = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        command, cwd=tmp_path, env=variables, stdout=subprocess.PIPE, stderr=writing
    ) as process:
        os.close(writing)
        screen = b""
        with pytest.raises(OSError):  # how a terminal says that its last writer has gone
            while chunk := os.read(reading, 4096):
                screen += chunk
        table = process.stdout.read().decode()
    assert process.returncode == 0
    assert b"/40" in screen and b"left" in screen
    assert not any(word in screen.lower() for word in (b"warn", b"wandb", b"tip", b"gpu"))
    (path,) = tmp_path.glob("results/runs/*/summary.json")
    metrics = json.loads(path.read_text())["metrics"]
    assert metrics["test_perplexity"] < 5000  # guessing scores 10,000
    assert f"{metrics['s']:.3f} (clipping caps it at" in table
    assert f"{metrics['avg_sq_grad_norm']:.4g} (95%: {metrics['avg_sq_grad_norm_low']:.3g} to" in table
    assert len(list(tmp_path.rglob("*.wandb"))) == 1


def test_json_is_the_summary_and_alone_on_standard_output(tmp_path, tiny_text, capsys):
    assert main([*merged(*tiny_text, "steps=null", "epochs=2"), f"results={tmp_path}", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary == json.loads((tmp_path / "runs" / summary["id"] / "summary.json").read_text())
    assert (summary["format"], summary["status"], summary["steps"]) == (2, "finished", 2 * 1440 // 60)
    assert all(isinstance(summary["metrics"][key], float) for key in KEYS.split())
    assert set(summary["layers"]) == {"embedding", "layers.0", "layers.1", "layers.2", "decoder"}
    assert all(summary["timing"][phase] > 0 for phase in ("training", "diagnostics", "evaluation"))


def test_a_loss_that_is_not_finite_ends_the_run_at_once_and_is_a_result(tmp_path, tiny_images, capsys):
    assert (
        main([*merged(*tiny_images, "steps=1000"), "optimizer.lr=1e30", f"results={tmp_path}", "--json"]) == 0
    )
    summary = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert (summary["status"], summary["metrics"]) == ("diverged", {})
    assert summary["steps"] < 5


@pytest.mark.parametrize("engine", ["neural", "synthetic"])
def test_a_step_size_that_overflows_inside_the_rule_is_wrong_input(tmp_path, tiny_text, capsys, engine):
    """Adam's first step takes lr / (1 − β₁) = 10³⁹."""
    task = tiny_text if engine == "neural" else ("task=quadratic", "accelerator=cpu", "wandb.mode=disabled")
    assert (
        main([*merged(*task, "optimizer=torch.optim:Adam"), "optimizer.lr=1e38", f"results={tmp_path}"]) == 2
    )
    assert "too large for float32" in capsys.readouterr().err


@pytest.mark.parametrize("iterate", ["best", "last", "random", "average", "min_grad"])
def test_a_run_of_one_step(tmp_path, tiny_text, capsys, iterate):
    assert main([*merged(*tiny_text, "steps=1"), f"iterate={iterate}", f"results={tmp_path}", "--json"]) == 0
    metrics = json.loads(capsys.readouterr().out)["metrics"]
    assert metrics["s"] is None and metrics["test_loss"] > 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("optimizer=adam optimizer.lr=1e39", "to fit float32"),
        ("optimizer=nesterov optimizer.weight_decay=1e39", "to fit float32"),
        ("optimizer=adagrad_nrom", "Did you mean 'adagrad_norm'"),
        ("optimiser=sgdm", "Did you mean 'optimizer'"),
        ("task=CIFAR10", "Did you mean 'cifar10'"),
        ("lr=0.1", "Did you mean 'optimizer.lr'"),
        ("weight_decay=0.1", "Did you mean 'optimizer.weight_decay'"),
        ("task.hiden=3", "Did you mean 'task.hidden'"),
        ("wandb.mod=online", "Did you mean 'wandb.mode'"),
        ("swep", "Did you mean 'sweep'"),
        ("optimizer=adagrad optimizer.momentum=0.9", "optimizer.momentum"),
        ("schedule=cosine schedule.gamma=0.5", "schedule.gamma"),
        ("optimizer.lr=-1", "optimizer.lr=-1: the value should be a number in (0, inf)"),
        ("optimizer.lr=nan", "finite"),
        ("optimizer.lr=fast", "a number"),
        ("optimizer.lr=0,001", "several values"),
        ("optimizer=amsgrad optimizer.beta1=1", "in [0, 1)"),
        ("steps=0", "steps=0"),
        ("steps=true", "steps=true"),
        ("steps=2.5", "steps=2.5"),
        ("steps=5 epochs=5", "not both"),
        ("steps=5 steps=6", "twice"),
        ("seed=-1", "seed=-1"),
        ("seeds=5", "sweep"),
        ("clip=-1", "clip=-1"),
        ("precision=8", "precision=8"),
        ("--steps 5", "key=value"),
        ("steps=(", "Cannot read"),
        ("data=/no/such/folder", "does not exist"),
        ("optimizer=missing.py:Mine", "no file"),
        ("optimizer=mine.py", "mine.py:Name"),
        (f"results={__file__}/below", "is a file"),
    ],
)
def test_wrong_input_gets_one_line_and_leaves_nothing(arguments, words, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("class Mine: pass", "is not an optimizer"),
        ("import torch\nMien = torch.optim.SGD", "did you mean 'Mien'"),
        ("x = 1\ny = x / 0", "mine.py, line 2: y = x / 0"),
        ("def f(:", "mine.py, line 1"),
    ],
)
def test_a_broken_plug_in_gets_one_line(tmp_path, capsys, quick_plugins, source, words):
    (tmp_path / "mine.py").write_text(source)
    for command in ("run", "check"):
        assert main([command, f"optimizer={tmp_path}/mine.py:Mine"]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert words in line


def test_too_little_data_is_wrong_input_too(tmp_path, tiny_text, capsys):
    assert main([*merged(*tiny_text, "batch_size=1000"), f"results={tmp_path}"]) == 2
    assert "too few for one batch" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_check_fails_with_status_1(capsys):
    assert main(["check", f"optimizer={ROOT}/tests/plugins.py:Plain", "--json"]) == 1
    failed = [each["name"] for each in json.loads(capsys.readouterr().out)["checks"] if not each["passed"]]
    assert "missing_gradient" in failed


@pytest.mark.parametrize(
    ("arguments", "status"),
    [*(([command, "--help"], 0) for command in COMMANDS), (["optimizer=sgmd"], 2), (["optimizer.lr=-1"], 2)],
)
def test_help_and_typos_need_no_torch(arguments, status):
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, *arguments], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    assert status or "adabench" in done.stdout


def test_list_needs_no_torch_and_shows_everything():
    command = [sys.executable, "-c", WITHOUT_TORCH, "list"]
    text = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert all(name in text for kind in ("task", "optimizer", "schedule") for name in names(kind))
    assert "optimizer.beta1=" in text and "task.hidden=1150" in text
