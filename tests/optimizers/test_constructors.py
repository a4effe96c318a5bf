"""Each form of constructor runs as its author wrote it. On `Bowl`, the gradient is (a, 4b) from (1, 1)."""

import copy
import re
from pathlib import Path

import psutil
import pytest
import pytorch_optimizer
import torch
import torch.distributed as dist

import optimizers
from bench.errors import InputError
from optimizers.process_group import process_group_on_demand
from tests.optimizers import authors
from tests.running import merged, run, weights

pytestmark = pytest.mark.usefixtures("quick_plugins")
AUTHORS = Path(authors.__file__)
PLACE = ("accelerator=cpu", "wandb.mode=disabled")
QUADRATIC = ("task=quadratic", "task.dim=1", "task.noise=0", "task.distance=1", "steps=2", "iterate=last")
PLAIN, HEAVY = [0.81, 0.36], [0.76, 0.16]  # after two steps of 0.1, with momentum 0 and 0.5


def on_bowl(results, name, *arguments):
    return run(results, *merged(f"task={AUTHORS}:Bowl", f"optimizer={AUTHORS}:{name}", *PLACE, *arguments))


@pytest.mark.parametrize(
    ("name", "given", "recorded", "expected"),
    [
        ("OnBase", [], {"lr": 0.1}, PLAIN),
        ("OtherDefaults", [], {"lr": 0.1, "momentum": 0.5}, HEAVY),
        ("OtherDefaults", ["optimizer.momentum=0"], {"momentum": 0}, PLAIN),
        ("forwards", [], {"lr": 0.1, "momentum": 0.5}, HEAVY),
        ("forwards", ["optimizer.momentum=0"], {"momentum": 0}, PLAIN),
        ("Fixes", [], {"momentum": 0.5}, HEAVY),
        ("Fixes", ["optimizer.momentum=0.5"], {"momentum": 0.5}, HEAVY),
        ("Derives", [], {"momentum": None}, HEAVY),
        ("Derives", ["optimizer.momentum=0"], {"momentum": 0}, PLAIN),
        ("Sized", [], {"lr": None}, PLAIN),
        ("Choosy", [], {"momentum": None}, HEAVY),
        ("Choosy", ["optimizer.momentum=0"], {"momentum": 0}, PLAIN),
        ("Pops", [], {"gain": 2}, PLAIN),
        ("Pops", ["optimizer.gain=4"], {"gain": 4}, [0.64, 0.04]),
        ("Halving", [], {"lr": 0.2}, PLAIN),
        ("Quartering", [], {"lr": 0.2, "divisor": 4}, [0.9025, 0.64]),
        ("Quartering", ["optimizer.divisor=2"], {"divisor": 2}, PLAIN),
        ("InheritsDemand", ["optimizer.lr=0.1"], {"lr": 0.1}, PLAIN),
        ("TakesModel", [], {"lr": 0.1}, PLAIN),
        ("TakesBoth", [], {"lr": 0.1}, PLAIN),
        ("by_name", [], {"lr": 0.1}, [0.76, 0.64]),
        ("by_name", ["schedule=cosine"], {"lr": 0.1}, [0.83, 0.72]),  # the second step is half as long
        ("by_name", ["precision=fp16", "accumulate=2"], {"lr": 0.1}, [0.76, 0.64]),
        ("sam_beside_sgd", ["steps=1"], {"lr": 0.1}, [0.8, 0.6]),  # SAM takes a's gradient at a = 2
        ("Averaging", [], {"lr": 0.1}, PLAIN),
        ("Alone", [], {"lr": 0.1}, PLAIN),
    ],
)
def test_a_run_takes_its_authors_steps_and_records_them(tmp_path, name, given, recorded, expected):
    summary = on_bowl(tmp_path, name, *given)
    assert summary["config"]["optimizer"].items() >= recorded.items()
    assert weights(tmp_path).tolist() == pytest.approx(expected, abs=1e-6)
    assert not dist.is_initialized()


@pytest.mark.parametrize(("name", "x"), [("Fixes", 0.76), ("TakesModel", 0.81), ("Averaging", 0.81)])
def test_they_run_on_a_problem_with_known_answers(tmp_path, name, x):
    summary = on_bowl(tmp_path, name, *QUADRATIC)
    assert summary["metrics"]["output_sq_grad_norm"] == pytest.approx(x * x)


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("Fixes", ["optimizer.momentum=0.9"], "sets momentum itself"),
        ("Overrules", ["optimizer.momentum=0.9"], "sets momentum itself"),
        ("InheritsDemand", [], "no default for 'lr'"),
        ("overlapping", [], "share a weight"),
        ("Passing", [], r"return Passing\(torch.optim.SGD\(params, lr=lr\)\)"),
        ("CallsBackward", [], "read .grad instead"),
        ("OnBase", ["optimizer=pytorch_optimizer:LOMO"], "does not implement step"),
    ],
)
def test_what_cannot_run_is_refused_before_training(tmp_path, name, given, message):
    with pytest.raises(InputError, match=message) as raised:
        on_bowl(tmp_path, name, *given)
    assert "\n" not in str(raised.value) and not (tmp_path / "runs").exists()


@pytest.mark.parametrize("name", ["SAM", "Lookahead", "WSAM", "ScheduleFreeWrapper"])
def test_the_factory_that_a_wrappers_refusal_offers_runs(tmp_path, name):
    with pytest.raises(InputError, match="wraps another optimizer") as raised:
        on_bowl(tmp_path, "", f"optimizer=pytorch_optimizer:{name}")
    factory = re.search("`(.*)`", str(raised.value))[1]
    (tmp_path / "file.py").write_text(f"import torch\nfrom pytorch_optimizer import {name}\n{factory}\n")
    assert on_bowl(tmp_path, "", f"optimizer={tmp_path}/file.py:make")["metrics"]["test_loss"] < 2.5


def test_describing_leaves_the_callers_random_numbers():
    before = torch.get_rng_state()
    assert optimizers.describe("pytorch_optimizer:SophiaH")["needs_graph"]
    assert torch.equal(torch.get_rng_state(), before)


def test_a_factory_of_the_model_refuses_bare_weights():
    with pytest.raises(optimizers.OptimizerError, match="takes the model"):
        optimizers.create(f"{AUTHORS}:TakesModel", [torch.zeros(1)])


def test_several_optimizers_step_and_resume_as_in_a_plain_loop():
    def train(model, parts, steps):
        for _ in range(steps):
            for part in parts:
                part.zero_grad()
            model(torch.eye(3)).square().sum().backward()
            for part in parts:
                part.step()

    plain = torch.nn.Linear(3, 3)
    ours = copy.deepcopy(plain)
    train(plain, authors.muon_with_adamw(list(plain.parameters())), 6)
    first, second = (optimizers.create(f"{AUTHORS}:muon_with_adamw", ours) for _ in range(2))
    train(ours, [first], 3)
    second.load_state_dict(first.state_dict())
    train(ours, [second], 3)
    assert all(map(torch.equal, ours.parameters(), plain.parameters()))
    assert [group["lr"] for group in second.param_groups] == [0.02, 0.002]
    assert set(second.state) == set(ours.parameters())


def test_a_group_of_one_listens_on_loopback_only():
    def addresses():
        return {each.laddr for each in psutil.Process().net_connections()}

    before = addresses()
    with process_group_on_demand():
        assert addresses() <= before and dist.get_world_size() == 1
        assert {address.ip for address in addresses() - before} <= {"127.0.0.1", "::1"}


@pytest.mark.parametrize("name", ["wrapped_schedule_free", "two_schedule_free"])
def test_a_wrapped_schedule_free_method_is_scored_at_its_evaluation_point(tmp_path, name):
    task = authors.Bowl()
    optimizer = pytorch_optimizer.ScheduleFreeAdamW(task.parameters(), lr=0.1)
    optimizer.train()
    for _ in range(10):
        optimizer.zero_grad()
        task.loss(None).backward()
        optimizer.step()
    at_training_point = task.loss(None).item()
    optimizer.eval()
    found = on_bowl(tmp_path, name, "steps=10")["metrics"]["test_loss"]
    assert found == pytest.approx(task.loss(None).item()) != at_training_point


def test_it_is_so_on_a_problem_with_known_answers_too(tmp_path):
    bare, wrapped = (
        on_bowl(tmp_path, name, *QUADRATIC, "steps=10") for name in ("schedule_free", "wrapped_schedule_free")
    )
    assert wrapped["metrics"] == bare["metrics"]
