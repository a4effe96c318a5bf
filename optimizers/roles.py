"""What each hyperparameter is for, however it is spelled. Planners use this, so it imports no torch."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from optimizers.errors import OptimizerError, suggestion

# Each role's usual names, the likeliest first. `betas.0` is the first item of `betas`.
SPELLINGS = {
    "step_size": ("lr", "learning_rate", "step_size", "stepsize", "eta"),
    "momentum": ("momentum", "beta1", "betas.0", "beta_1", "b1"),
    "second_moment": ("beta2", "betas.1", "beta_2", "b2"),
    "epsilon": ("eps", "epsilon"),
    "weight_decay": ("weight_decay", "wd"),
}
AVERAGING_RATES = ("beta", "alpha", "rho")  # names for either moment's decay, and for much else


def items_of(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yields each setting with its value, and then each item of a list, as `betas.0`."""
    for name, value in settings.items():
        yield name, value
        if isinstance(value, list | tuple):
            yield from ((f"{name}.{index}", item) for index, item in enumerate(value))


def find_roles(defaults: Mapping[str, Any], declared: Mapping[str, str | None]) -> dict[str, str]:
    """Returns the hyperparameter that has each role, in the order of `SPELLINGS`.

    `declared` gives names a role, or None for none, and outranks their spelling. A default of None
    stands for a number that is required, or that the optimizer would derive.
    """
    values = dict(items_of(defaults))
    _check_declared(declared, values)
    numbers = {
        name: value
        for name, value in values.items()
        if name not in declared and (value is None or type(value) in (int, float))
    }
    found = {role: name for name, role in declared.items() if role}
    for role, spellings in SPELLINGS.items():
        if spelled := [name for name in spellings if name in numbers]:
            found.setdefault(role, spelled[0])
    # RMSProp's rate comes with an ε. Where there is no ε, or a second moment already, it is a momentum.
    for name in AVERAGING_RATES:
        if 0.8 <= (numbers.get(name) or 0) < 1:
            is_second = "epsilon" in found and "second_moment" not in found
            found.setdefault("second_moment" if is_second else "momentum", name)
    return {role: found[role] for role in SPELLINGS if role in found}


def role_named(name: str) -> str | None:
    """Returns the role that a name usually stands for. A role's own name will do."""
    return next((role for role, spellings in SPELLINGS.items() if name in (role, *spellings)), None)


def _check_declared(declared: Mapping[str, str | None], known: Collection[str]) -> None:
    if not isinstance(declared, Mapping):
        raise OptimizerError('roles must be a dict, as in roles = {"d_coef": "step_size", "lr": None}')
    for name, role in declared.items():
        if name not in known:
            raise OptimizerError(
                f"roles names '{name}', which is no hyperparameter; {suggestion(name, known)}"
            )
        if role is not None and role not in SPELLINGS:
            raise OptimizerError(f"roles calls {name} '{role}'; use None or one of {', '.join(SPELLINGS)}")
        if role and list(declared.values()).count(role) > 1:
            raise OptimizerError(
                f"roles has two hyperparameters as '{role}'; keep one, and `search` the other"
            )
