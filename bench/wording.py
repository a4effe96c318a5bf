"""Phrases that several commands and reports use."""

from collections.abc import Sequence


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def left_out(damaged: Sequence[str]) -> str:
    return f"{len(damaged):,} damaged and left out, first {damaged[0]}"
