"""Stopped anyhow, anywhere and any number of times, a run ends bitwise equal to an unbroken one."""

import os
import pickle
import random
import resource
import signal
import time

import pytest
import torch

import bench
from bench.config.overrides import parse_single
from bench.config.resolve import resolve
from bench.errors import InputError
from bench.launch.execute import execute
from bench.launch.signals import Stop
from tests.running import PLUGINS, Command, custom, merged, only_folder, run, stored

pytestmark = pytest.mark.usefixtures("quick_plugins")
REGRESSION = custom("Regression")
DROPOUT = [f"task.{name}=0.2" for name in ("dropout", "dropout_input", "dropout_embedding", "weight_drop")]


def one_step_at_a_time(results, *arguments):
    planned = resolve(parse_single(merged(f"results={results}", "checkpoint.keep=true", *arguments)))
    for turn in range(1000):
        stop = Stop()
        if (
            execute(planned, stop, lambda *_, stop=stop: stop.request(signal.SIGTERM))["status"]
            != "interrupted"
        ):
            return turn + 1


@pytest.fixture
def unbroken(tmp_path, quick_plugins):
    run(tmp_path / "unbroken", *REGRESSION)
    return stored(tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("family", "arguments"),
    [
        ("tiny_text", [*DROPOUT, "optimizer=amsgrad", "schedule=cosine", "accumulate=2"]),
        ("tiny_text", ["optimizer=adagrad_norm", "iterate=average", "steps=6"]),
        ("tiny_text", ["precision=fp16", "iterate=min_grad", "steps=6"]),
        ("tiny_images", ["iterate=random"]),
        ("tiny_gpt", ["optimizer=muon", "steps=4"]),
        ("tiny_vit", ["steps=4"]),
        ("tiny_images", ["task.width=12", "batch_size=32", "steps=2", "probes.strata=0"]),  # Winograd's
        (None, custom("Regression", f"optimizer={PLUGINS}:Noisy", "steps=6")),
        (None, custom("Regression", f"optimizer={PLUGINS}:Shifted", "steps=6")),
        (None, custom("Regression", f"optimizer={PLUGINS}:Forgetful", "steps=6")),
        (None, custom("Regression", f"optimizer={PLUGINS}:Wrapper", "steps=6")),
        ("tiny_text", ["optimizer=sophia", "optimizer.frequency=2", "steps=4"]),
        ("tiny_text", ["optimizer=shampoo", "optimizer.frequency=2", "steps=4"]),
        ("tiny_images", ["optimizer=psgd_kron", "steps=3"]),
        ("tiny_images", ["optimizer=sam", "steps=3"]),
        (None, custom("Regression", "optimizer=torch.optim:LBFGS", "optimizer.max_iter=3", "steps=6")),
    ],
)
def test_stopping_after_every_step(tmp_path, family, arguments, request, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    arguments = [*(request.getfixturevalue(family) if family else ()), *arguments]
    steps = run(tmp_path / "unbroken", *arguments)["steps"]
    assert one_step_at_a_time(tmp_path / "broken", *arguments) >= steps
    assert stored(tmp_path / "broken") == stored(tmp_path / "unbroken")


def test_a_state_that_cannot_be_saved_refuses_to_resume_but_may_finish(tmp_path):
    arguments = custom("Linear", f"optimizer={PLUGINS}:HoldsIterator")
    assert run(tmp_path / "unbroken", *arguments, "checkpoint.seconds=0")["status"] == "finished"
    with pytest.raises(InputError, match="holds a range_iterator"):
        one_step_at_a_time(tmp_path / "broken", *arguments)


def test_the_schedule_does_not_shift_and_each_step_stands_once(tmp_path):
    one_step_at_a_time(tmp_path, *custom("Linear", "optimizer.lr=1", "schedule=cosine"))
    history = only_folder(tmp_path).read_history()
    assert [row["step"] for row in history] == [1, 2, 3, 4]
    assert [row["lr"] for row in history] == pytest.approx([1, 0.854, 0.5, 0.146], abs=1e-3)


@pytest.mark.parametrize(
    ("fault", "first"),
    [
        ("step,5,SIGTERM", signal.SIGTERM),
        ("step,5,SIGINT+SIGINT+SIGTERM+SIGUSR1", signal.SIGINT),
        ("validation,1,SIGUSR1", signal.SIGUSR1),
        ("probe,2,SIGTERM+SIGTERM", signal.SIGTERM),
    ],
)
def test_a_signal_saves_at_the_next_step_boundary(tmp_path, unbroken, fault, first):
    results = tmp_path / "broken"
    command = Command(results, *REGRESSION, FAULT=f"0,{fault}")
    assert command.wait() == 128 + first
    assert "Traceback" not in command.stderr
    summary = only_folder(results).read_summary()
    assert (summary["status"], summary["cause"]) == ("interrupted", f"stopped by {first.name}")
    assert summary["steps"] == {"step": 5, "validation": 8}.get(fault.split(",")[0], summary["steps"]) < 24
    run(results, *REGRESSION)
    assert stored(results) == unbroken


def test_kill_9_at_random_moments(tmp_path):
    arguments, rng = [*REGRESSION, "steps=200"], random.Random(0)
    run(tmp_path / "unbroken", *arguments)
    results, kills = tmp_path / "killed", 0
    while kills < 8:
        command = Command(results, *arguments, "checkpoint.seconds=0")
        partial = "runs/*/.checkpoint.pt.*.partial"
        earlier = set(results.glob(partial))
        while command.process.is_alive() and not set(results.glob(partial)) - earlier:
            time.sleep(0.001)  # a write is so short that `wait_until` could miss all 200
        time.sleep(rng.random() / 20 if kills % 2 else 0)  # half of them fall within a checkpoint's write
        command.process.kill()
        if command.wait() != -signal.SIGKILL:
            break
        kills += 1
    assert kills >= 2
    run(results, *arguments)
    assert stored(results) == stored(tmp_path / "unbroken")
    assert {path.name for path in only_folder(results).path.iterdir()} == {
        "summary.json",
        "history.jsonl",
        "log.txt",
        "metrics.json",
        "checkpoint.pt",
    }


def die_in_the_third_write():
    real, calls = torch.save, []

    def save(state, file):
        real(state, file)
        calls.append(None)
        if len(calls) == 3:
            file.truncate(file.tell() // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    torch.save = save


def test_kill_9_halfway_through_a_checkpoint(tmp_path, unbroken):
    results = tmp_path / "killed"
    assert Command(results, *REGRESSION, "checkpoint.seconds=0", before=die_in_the_third_write).wait() == -9
    assert torch.load(only_folder(results).checkpoint)["module"]["taken"] == 2
    assert only_folder(results).read_summary()["status"] == "crashed"
    run(results, *REGRESSION)
    assert stored(results) == unbroken


def allow_small_files_only():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))


def lose_the_right_to_write():
    """Root may write anywhere, unless it drops its capabilities."""
    import ctypes

    header, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert os.geteuid() or ctypes.CDLL(None).capset(header, none) == 0


@pytest.mark.parametrize(
    ("before", "mode"), [(allow_small_files_only, 0o755), (lose_the_right_to_write, 0o555)]
)
def test_a_full_or_read_only_disk_is_an_error_that_loses_nothing(tmp_path, unbroken, before, mode):
    results = tmp_path / "full"
    Command(results, *REGRESSION, FAULT="0,step,5,SIGTERM").wait()
    folder = only_folder(results)
    good = folder.checkpoint.read_bytes()
    folder.path.chmod(mode)
    command = Command(results, *REGRESSION, "checkpoint.seconds=0", before=before)
    assert command.wait() == 1
    folder.path.chmod(0o755)
    assert command.stderr.splitlines()[-1].startswith("error: Cannot write")
    assert "Traceback" not in command.stderr
    assert folder.checkpoint.read_bytes() == good
    run(results, *REGRESSION)
    assert stored(results) == unbroken


def test_two_runs_in_one_folder_each_resume_their_own(tmp_path):
    expected = [run(tmp_path / "unbroken", *REGRESSION, f"seed={seed}")["metrics"] for seed in (0, 1)]
    for seed in (0, 1):
        Command(
            tmp_path, *REGRESSION, f"seed={seed}", FAULT=f"0,step,{5 + seed},SIGTERM", SLURM_NTASKS=1
        ).wait()
    assert [run(tmp_path, *REGRESSION, f"seed={seed}")["metrics"] for seed in (0, 1)] == expected


def test_a_kept_checkpoint_of_the_last_step_is_scored_and_not_trained_on(tmp_path, unbroken):
    results = tmp_path / "unbroken"
    (only_folder(results).path / "summary.json").unlink()
    run(results, *REGRESSION)
    assert stored(results) == unbroken


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("kind", ["zip", "pickle", "truncated", "foreign"])
def test_a_bad_checkpoint_is_named_and_runs_no_code(tmp_path, kind):
    results = tmp_path / "results"
    Command(results, *REGRESSION, FAULT="0,step,5,SIGTERM").wait()
    path, trap = only_folder(results).checkpoint, Trap(tmp_path / "sprung")
    {
        "zip": lambda: torch.save({"module": trap}, path),
        "pickle": lambda: path.write_bytes(pickle.dumps(trap)),
        "truncated": lambda: path.write_bytes(path.read_bytes()[:5000]),
        "foreign": lambda: torch.save(torch.load(path) | {"id": "another"}, path),
    }[kind]()
    with pytest.raises(InputError, match=r"checkpoint\.pt .* Delete it"):
        run(results, *REGRESSION)
    assert len(bench.load(results)) == 1
    assert not trap.path.exists()
