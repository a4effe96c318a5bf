import os
import subprocess
import sys

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._dynamo.utils import counters

import optimizers
from optimizers.compiled import UNCOMPILED, can_compile
from tests.optimizers.driving import ROOT, RULES, feed, normal

needs_compiler = pytest.mark.usefixtures("compiler")


@pytest.fixture
def compiler():
    if not can_compile("cpu"):
        pytest.skip("needs a C++ compiler")


def scheduled_run(name, *, compiled, device="cpu", resume_at=None, **hyper):
    filters = normal(UNCOMPILED, 3, 2, 2).to(memory_format=torch.channels_last)
    params = [x.to(device, torch.float32) for x in (filters, normal(UNCOMPILED + 3), normal(5))]
    optimizer = optimizers.create(name, params, compiled=compiled, weight_decay=0.1, **hyper)
    for step, g in enumerate(normal(10, 1, sum(x.numel() for x in params), seed=1)):
        if step == resume_at:
            saved, optimizer = optimizer.state_dict(), optimizers.create(name, params, compiled=compiled)
            optimizer.load_state_dict(saved)
        optimizer.param_groups[0]["lr"] = 0.001 * step
        result = feed(optimizer, g)
    return result.cpu()


@needs_compiler
def test_each_rule_compiles_once_whatever_its_step_size_and_shapes():
    """All rules in one process: more than torch's limit of eight variants of a function."""
    torch.compiler.reset()
    counter = CompileCounterWithBackend("eager")
    for name in RULES:
        before = counter.frame_count
        with torch.compiler.set_stance(force_backend=counter):
            compiled = scheduled_run(name, compiled=True)
        torch.testing.assert_close(compiled, scheduled_run(name, compiled=False))
        # adagrad_norm also compiles its norm, and mars, which is not elementwise, each number of dimensions.
        assert counter.frame_count - before == (2 if name in ("adagrad_norm", "mars") else 1), name
    torch.compiler.reset()


@needs_compiler
def test_the_generated_kernel_matches_eager_and_resumes_bitwise():
    torch.compiler.reset()
    counters.clear()
    compiled = scheduled_run("amsgrad", compiled=True)
    assert counters["stats"]["unique_graphs"] == 1 and counters["inductor"]  # so a kernel was generated
    torch.testing.assert_close(compiled, scheduled_run("amsgrad", compiled=False))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert torch.equal(compiled, scheduled_run("amsgrad", compiled=True, resume_at=4))
        assert not torch.equal(compiled, scheduled_run("amsgrad", compiled=True, beta1=0.5))


@needs_compiler
def test_a_kernel_that_cannot_be_built_leaves_the_step_eager(monkeypatch):
    monkeypatch.setattr("optimizers.compiled._failed", set())
    attempts = []

    def broken(*_):
        attempts.append(None)
        raise OSError("Python.h: No such file or directory")

    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend=broken):
        compiled = scheduled_run("rmsprop", compiled=True)
    monkeypatch.undo()
    torch.compiler.reset()
    assert len(attempts) == 1
    torch.testing.assert_close(compiled, scheduled_run("rmsprop", compiled=False))


def test_without_a_compiler_the_step_is_eager(tmp_path):
    script = (
        "import torch, optimizers; x = torch.zeros(10**4); x.grad = torch.ones(10**4);"
        "optimizer = optimizers.create('sgdm', [x], lr=0.5, compiled=True); assert not optimizer.compiled;"
        "torch.compile = None; optimizer.step(); assert (x == -0.5).all()"
    )
    environment = {**os.environ, "CXX": "no-such-compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, check=True)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", RULES)
def test_a_gpu_matches_the_cpu(name, compiled):
    on_gpu = scheduled_run(name, compiled=compiled, device="cuda", resume_at=4)
    torch.testing.assert_close(on_gpu, scheduled_run(name, compiled=False))
