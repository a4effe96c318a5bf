import os

import numpy as np
import pytest
from PIL import Image

# Before torch loads: tests run side by side, and the thread count changes a run's bits.
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session", autouse=True)
def _private_machine(tmp_path_factory):
    """No test reads the user's cache or W&B login, or can reach W&B's servers."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        patch.setenv("ADABENCH_CACHE", str(home / "cache"))
        patch.setenv("NETRC", str(home / "netrc"))
        patch.setenv("WANDB_CONFIG_DIR", str(home / "wandb"))
        patch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI every real component is installed, so a skip there is a fault."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def tiny_text(tmp_path_factory):
    """Overrides for a narrow LSTM on a made-up corpus in which each word tends to follow the one before."""
    folder, rng = tmp_path_factory.mktemp("corpus"), np.random.default_rng(0)
    for split, lines in {"train": 120, "valid": 60, "test": 70}.items():
        words = rng.choice([1, 1, 1, 2], (lines, 11)).cumsum().reshape(lines, -1) % 30
        (folder / f"{split}.txt").write_text("".join(" ".join(f"w{w}" for w in row) + "\n" for row in words))
    sizes = ("task.embedding=8", "task.hidden=12", "task.length=5", "batch_size=12", "optimizer=adagrad")
    return (f"data={folder}", *sizes, "steps=30", "evaluations=3", "accelerator=cpu", "wandb.mode=disabled")


@pytest.fixture(scope="session")
def tiny_images(tmp_path_factory):
    """Overrides for a narrow ResNet-18 on made-up dark and light images."""
    folder, rng = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for split, count in {"train": 30, "test": 5}.items():
        for name, low in {"dark": 0, "light": 100}.items():
            (folder / split / name).mkdir(parents=True)
            for index in range(count):
                pixels = rng.integers(low, low + 150, (32, 32, 3), dtype=np.uint8)
                Image.fromarray(pixels).save(folder / split / name / f"{index}.png")
    sizes = ("task=cifar10", "task.width=2", "batch_size=8", "optimizer=sgdm", "precision=32")
    return (f"data={folder}", *sizes, "steps=8", "evaluations=2", "accelerator=cpu", "wandb.mode=disabled")


TINY_TRANSFORMER = ("task.width=16", "task.depth=2", "task.head_width=8", "batch_size=8", "precision=32")
BRIEF = ("optimizer=sgdm", "steps=8", "evaluations=2", "accelerator=cpu", "wandb.mode=disabled")


@pytest.fixture(scope="session")
def tiny_gpt(tiny_text):
    return ("task=gpt_small", tiny_text[0], "task.context=8", *TINY_TRANSFORMER, *BRIEF)


@pytest.fixture(scope="session")
def tiny_vit(tiny_images):
    return ("task=vit_cifar10", tiny_images[0], "task.patch=8", *TINY_TRANSFORMER, *BRIEF)


@pytest.fixture
def quick_plugins(monkeypatch):
    """Asks plug-ins about themselves in this process, which spares each test an import of torch."""
    from bench.plugins.inspect_plugin import inspect_plugin

    monkeypatch.setattr("bench.plugins.finding._ask", inspect_plugin)


@pytest.fixture
def in_this_process(monkeypatch):
    """Makes a sweep's runs here, which spares it a worker's import of torch."""
    from bench.launch.execute import execute
    from bench.sweeps.result import Launch

    def launch(_, plan, *__):
        with plan.announced():
            for run in plan.missing():
                execute(run)
        return Launch()

    monkeypatch.setattr("bench.sweeps.local.Local.launch", launch)
