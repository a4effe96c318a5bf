"""Experiment and cluster files. Values stay text: YAML would read 12:00:00 as 43200, and 1e-3 as a word."""

from pathlib import Path
from typing import Any

import yaml

from bench.config.builtin_names import CONFIGS, names
from bench.errors import InputError, unknown

MOST_BYTES = 100_000
MOST_DEPTH = 20
MOST_ALIASES = 100
MOST_ENTRIES = 2000  # keys, values and lists, where an alias counts as all that it stands for


class _LimitError(Exception):
    """The file is too large or too deep to be a file of settings."""


class _Loader(yaml.BaseLoader):
    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        # Text copied from a web page has no-break spaces, and files joined with `cat` have byte-order marks.
        self.buffer: str = self.buffer.replace("\xa0", " ").replace("\ufeff", "")
        self._depth = self._aliases = self._entries = self._characters = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Reads one entry, and stops as soon as the file is past a limit."""
        event = self.peek_event()
        self._depth += 1
        self._check(self._depth, event.start_mark)
        node = super().compose_node(parent, index)
        is_alias = isinstance(event, yaml.AliasEvent)
        self._aliases += is_alias
        self._count(node, self._depth, event.start_mark, with_contents=is_alias)
        self._depth -= 1
        return node

    def _count(self, node: Any, depth: int, mark: Any, with_contents: bool) -> None:
        is_scalar = isinstance(node, yaml.ScalarNode)
        self._entries += 1
        self._characters += len(node.value) * is_scalar
        self._check(depth, mark)
        for item in node.value if with_contents and not is_scalar else ():
            for child in item if isinstance(item, tuple) else [item]:
                self._count(child, depth + 1, mark, with_contents)

    def _check(self, depth: int, mark: Any) -> None:
        limits = {
            "levels of nesting": (depth, MOST_DEPTH),
            "aliases": (self._aliases, MOST_ALIASES),
            "entries, with aliases written out": (self._entries, MOST_ENTRIES),
            "characters, with aliases written out": (self._characters, MOST_BYTES),
        }
        for what, (count, most) in limits.items():
            if count > most:
                raise _LimitError(f"line {mark.line + 1}: the file has over {most:,} {what}")

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(None, None, f"'{key.value}' is given twice", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def locate(kind: str, name: str) -> Path:
    """The user's file, or the built-in one of that name."""
    if name in names(kind):
        return CONFIGS / kind / f"{name}.yaml"
    path = Path(name).expanduser().absolute()
    if path.is_file():
        return path
    if path.suffix or "/" in name:
        raise InputError(f"{kind}={name}: there is no file {path}. Check the path.")
    raise unknown(kind, name, [*names(kind), *["local"] * (kind == "launcher")])


def read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path} has over {MOST_BYTES:,} bytes. Name a YAML file of settings.")
        content = path.read_bytes()
        document = yaml.load(content, _Loader)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except _LimitError as error:
        raise InputError(f"{path}, {error}. Simplify it, or split it into several.") from None
    except yaml.MarkedYAMLError as error:
        problem = "a tab, where YAML takes only spaces" if r"'\t'" in str(error.problem) else error.problem
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: {problem}. Correct that line.") from None
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        raise InputError(f"{path}, line {line}: {error.reason}. Save the file as UTF-8.") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} holds no settings. Write one on each line, as `key: value`.")
    return document
