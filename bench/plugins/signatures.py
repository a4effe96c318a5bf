"""A plug-in class's settings, which are the arguments of its constructor."""

import inspect
from collections.abc import Collection
from typing import Any

from optimizers.hyperparameters import as_json


def declared_settings(plugin: type, given: Collection[str] = ()) -> dict[str, Any]:
    """Returns a spec's `settings` and `required`, less the arguments that a run has `given` itself."""
    named = {
        name: parameter.default
        for name, parameter in inspect.signature(plugin).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY) and name not in given
    }
    required = [name for name, default in named.items() if default is inspect.Parameter.empty]
    defaults = {name: default for name, default in named.items() if name not in required}
    return {"settings": as_json(defaults), "required": required}
