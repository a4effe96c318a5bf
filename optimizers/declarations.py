"""Reads the built-in optimizers' defaults and limits from their source, for planners that import no torch."""

import ast
from functools import cache
from pathlib import Path
from typing import Any

from optimizers.roles import find_roles

PACKAGE = Path(__file__).parent
# The built-in optimizers use these names in one sense. The `limits` of `@builtin` override them.
USUAL_LIMITS = {
    "lr": "(0, inf)",
    "weight_decay": "[0, inf)",
    "eps": "(0, inf)",
    "beta1": "[0, 1)",
    "beta2": "[0, 1)",
    "momentum": "[0, 1)",
}


def read_declaration(name: str) -> dict[str, Any]:
    """Returns the `settings`, `limits` and `roles` of the definition that `@builtin(name)` marks."""
    text = next(text for text in files_of_builtins().values() if f'@builtin("{name}"' in text)
    for definition in ast.parse(text).body:
        for mark in getattr(definition, "decorator_list", []):
            if isinstance(mark, ast.Call) and [ast.unparse(each) for each in mark.args] == [repr(name)]:
                settings = _defaults(definition)
                keywords = (each for each in mark.keywords if each.arg in ("limits", "roles"))
                own = {each.arg: ast.literal_eval(each.value) for each in keywords}
                limits = USUAL_LIMITS | own.get("limits", {})
                return {
                    "settings": settings,
                    "limits": {key: limits[key] for key in settings if key in limits},
                    "roles": find_roles(settings, own.get("roles", {})),
                }
    raise LookupError(name)


@cache
def files_of_builtins() -> dict[Path, str]:
    """Returns the text of each file that defines a built-in optimizer."""
    texts = {path: path.read_text(encoding="utf-8") for path in sorted(PACKAGE.rglob("*.py"))}
    return {path: text for path, text in texts.items() if "\n@builtin(" in text}


def _defaults(definition: Any) -> dict[str, Any]:
    """Returns the defaults of a function, of a class's constructor, or of a rule's fields."""
    for node in [definition, *definition.body]:
        if isinstance(node, ast.FunctionDef) and (node is definition or node.name == "__init__"):
            arguments = node.args.args[-len(node.args.defaults) :]
            return {
                each.arg: ast.literal_eval(value)
                for each, value in zip(arguments, node.args.defaults, strict=True)
            }
    base = ast.parse((PACKAGE / "rule.py").read_bytes())
    (rule,) = (node for node in base.body if isinstance(node, ast.ClassDef))
    return {
        ast.unparse(node.target): ast.literal_eval(node.value)
        for node in [*rule.body, *definition.body]
        if isinstance(node, ast.AnnAssign) and node.value and "ClassVar" not in ast.unparse(node.annotation)
    }
