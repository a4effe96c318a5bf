"""The registry of optimizers and their update rules, usable in any training loop.

Names are imported on first use, so that `declarations`, `errors` and `validation` load without torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from optimizers.errors import OptimizerError
    from optimizers.model_roles import weight_roles
    from optimizers.modes import evaluating
    from optimizers.registry import batched, create, describe, names, register
    from optimizers.rule import Rule, State

__all__ = [
    "OptimizerError",
    "Rule",
    "State",
    "batched",
    "create",
    "describe",
    "evaluating",
    "names",
    "register",
    "weight_roles",
]
_MODULES = {
    "OptimizerError": "errors",
    "evaluating": "modes",
    "Rule": "rule",
    "State": "rule",
    "weight_roles": "model_roles",
}


def __getattr__(name: str) -> Any:
    if name == "checks":
        return importlib.import_module(f"{__name__}.checks")
    if name in __all__:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES.get(name, 'registry')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
