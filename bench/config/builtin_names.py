"""The names of what is built in. It imports nothing heavy, since `--help` lists them."""

from functools import cache
from pathlib import Path

CONFIGS = Path(__file__).parents[2] / "configs"


@cache
def names(kind: str) -> list[str]:
    """Returns the built-in names of a kind, each of which has a YAML file."""
    return sorted(path.stem for path in (CONFIGS / kind).glob("*.yaml"))
