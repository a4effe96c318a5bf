"""Experiment and cluster files. Values stay text: YAML would read 12:00:00 as 43200, and 1e-3 as a word."""

from pathlib import Path
from typing import Any

import yaml

from bench.config.builtin_names import CONFIGS, names
from bench.errors import InputError, unknown

MOST_BYTES = 1_000_000


class _Loader(yaml.BaseLoader):
    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        # Text copied from a web page has no-break spaces, and files joined with `cat` have byte-order marks.
        self.buffer: str = self.buffer.replace("\xa0", " ").replace("\ufeff", "")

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
