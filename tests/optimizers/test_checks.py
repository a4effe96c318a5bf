import pytest
import torch

import optimizers
from optimizers.checks import CHECKS, check, quick_warnings
from tests.optimizers import broken
from tests.optimizers.driving import BUILT_IN, ROOT

BROKEN = [
    ("Ascends", {"descends"}, "sign"),
    ("Unseeded", {"deterministic", "resumes"}, "seed each generator"),
    ("KeepsObjects", {"resumes"}, "holds a Decimal in optimizer.state"),
    ("StoresAndForgets", {"hyperparameters"}, "changing decay changes nothing"),
    ("IgnoresHyperparameter", {"hyperparameters"}, "changing betas[1] changes nothing"),
    ("ReadsFirstGroup", {"groups"}, "group"),
    ("StepsFirstGroup", {"groups"}, "loop over all"),
    ("CachesStepSize", {"schedule"}, "every step"),
    ("NeedsEveryGradient", {"missing_gradient"}, "broken.py, line"),
    ("DividesByNorm", {"zero_gradient"}, "division"),
    ("StaysInEval", {"modes"}, "undo"),
    ("MixesSeeds", {"batched"}, "elementwise"),
]


@pytest.fixture(autouse=True)
def _resume_here(monkeypatch):
    """Spares each check an import of torch. `test_new_process.py` has the checks that need one."""
    monkeypatch.setattr("optimizers.checks._resumed_in_new_process", lambda *_: None)


def failures(name, **hyper):
    return {each.name: each.detail for each in check(name, **hyper) if not each.passed}


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_registered_optimizer_passes(name):
    assert failures(name) == {}


@pytest.mark.parametrize(
    "name, hyper",
    [
        ("torch.optim:LBFGS", {"max_iter": 3}),
        ("torch.optim:SGD", {"lr": 0.1}),  # switches, and hyperparameters that need momentum
        (f"{broken.__name__}:Noisy", {}),
        (f"{broken.__name__}:HidesState", {}),
        (f"{broken.__name__}:KeepsStateInAClosure", {}),
        (f"{broken.__name__}:CountsInItsClass", {}),
        (f"{broken.__name__}:RareFlags", {}),
        (f"{broken.__name__}:makes_its_own_groups", {}),
        (f"{broken.__name__}:UsesCurvature", {}),
        (f"{broken.__name__}:TakesNoClosure", {}),
        (f"{broken.__name__}:DeclaresSwitch", {}),
        (f"{ROOT}/examples/my_optimizer.py:Signum", {}),
        (f"{ROOT}/examples/my_optimizer.py:SignumRule", {}),
    ],
)
def test_sound_plugins_pass(name, hyper):
    assert failures(name, **hyper) == {}


@pytest.mark.parametrize("name, expected, advice", BROKEN)
def test_a_fault_fails_its_own_check_and_says_what_to_fix(name, expected, advice):
    found = failures(f"{broken.__name__}:{name}")
    assert set(found) == expected
    assert advice in " ".join(found.values())


def test_every_check_has_a_fault_that_it_catches():
    assert set().union(*(expected for _, expected, _ in BROKEN)) == set(CHECKS)


def test_bad_input_raises_and_the_callers_random_stream_is_untouched():
    before = torch.get_rng_state()
    with pytest.raises(optimizers.OptimizerError, match="lr must be"):
        check("sgdm", lr=-1)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    "name",
    [
        "RAdam",  # does not move at first
        "Gravity",  # divides by lr
        "Nero",  # moves the weights at any lr
        "AliG",  # has no lr
        "AdaFactor",  # ignores lr
        "ApolloDQN",  # warms up for 500 steps
        "Prodigy",  # has one step size for all groups
        "SPlus",  # cannot be scored before its first step
        "SaRA",  # trains a few entries of the matrices
        "Magma",  # takes lr through **kwargs
        "LoRARite",  # pairs each weight with the next
        "SpectralSphere",  # takes matrices only
    ],
)
def test_an_unusual_method_gets_no_warning(name):
    optimizers.create(f"pytorch_optimizer:{name}", torch.nn.Linear(2, 2))
    assert quick_warnings(f"pytorch_optimizer:{name}") == []


def test_an_optimizer_for_some_layers_is_checked_on_those_and_told_so():
    found = check("pytorch_optimizer:LoRARite")
    assert [each for each in found if not each.passed] == []
    assert "linear layers alone, since other weights raise RuntimeError" in found[0].detail


@pytest.mark.parametrize("name", ["LOMO", "AdaLOMO"])
def test_one_that_no_run_could_step_fails_for_that_reason(name):
    assert "does not implement step()" in quick_warnings(f"pytorch_optimizer:{name}")[0]
