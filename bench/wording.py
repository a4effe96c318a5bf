"""Phrases that several commands and reports use."""

from collections.abc import Sequence


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def left_out(damaged: Sequence[str]) -> str:
    return f"{len(damaged):,} damaged and left out, first {damaged[0]}"


def roles_in_brief(roles: dict[str, list[str]]) -> str:
    """Returns a summary's `weight_roles` as one line, which names the few and counts the many."""

    def listed(names: list[str]) -> str:
        return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"

    found = [f"{role}: {listed(names) or 'none'}" for role, names in roles.items() if role != "guessed"]
    line = f"Weights' roles. {'; '.join(found)}."
    if guessed := roles["guessed"]:
        line += f" Guessed, since the loss did not reach them: {listed(guessed)}. Declare weight_roles."
    return line
