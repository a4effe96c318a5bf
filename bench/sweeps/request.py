"""What the user asked for: the command line, on top of an experiment file."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from bench.errors import InputError, unknown
from bench.runs.catalog import names
from bench.runs.overrides import NAMES, Axis, dotted_items, flatten, parse, parse_value
from bench.runs.resolve import DEFAULTS, KINDS
from bench.runs.settings import Placement, Recipe, build, describe
from bench.sweeps import yamlfile
from bench.sweeps.options import SweepOptions, TuneOptions

RIVALS = {"steps": "epochs", "epochs": "steps", "seed": "seeds", "seeds": "seed"}

Options = TypeVar("Options", bound=SweepOptions)


class Listed(Axis):
    """A list in a file: an axis, unless the setting's own value is a list."""


@dataclass(frozen=True)
class Request(Generic[Options]):
    options: Options
    settings: dict[str, Any]  # of the runs, with an `Axis` for each that varies
    cluster: dict[str, Any]  # launcher.<name>, as typed


def read_request(arguments: list[str], model: type[Options]) -> Request[Options]:
    given = _expand_dictionaries(parse(arguments))
    if "experiment" in given:
        given = _on_top(given, _read_experiment(yamlfile.locate("experiment", given["experiment"])))
    if {"seed", "seeds"} <= given.keys():
        raise InputError("Give either seeds= for how many, or seed= for which, and not both.")
    own = {key: given.pop(key) for key in describe(model) if key in given}
    for key, value in own.items():
        if isinstance(value, Axis):
            fix = "To choose seeds, write seed=3,4 or seed=range(3,9)." if key == "seeds" else "Give one."
            raise InputError(f"'{key}' takes one value. {fix}")
    cluster = {key.partition(".")[2]: given.pop(key) for key in list(given) if key.startswith("launcher.")}
    _refuse_unknown(given, model)
    return Request(build(model, own), given, cluster)


def values(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, Axis) else (value,)


def short_name(optimizer: Any) -> str:
    """What stands before an optimizer's own settings: `sgdm`, or `Mine` for `my.py:Mine`."""
    return str(optimizer).rpartition(":")[2]


def short_names(settings: dict[str, Any]) -> set[str]:
    return set(map(short_name, values(settings.get("optimizer", DEFAULTS["optimizer"]))))


def _expand_dictionaries(given: dict[str, Any]) -> dict[str, Any]:
    """`search.lr={log:[1,9]}` as `search.lr.log=[1,9]`."""
    ranges = {key: given.pop(key) for key in list(given) if _is_range(key)}
    return given | flatten(ranges)


def _is_range(key: str) -> bool:
    return "search" in key.split(".")[:2]


def hyperparameter(key: str) -> str:
    """`lr`, for `lr` or `search.lr.log`."""
    return key.removeprefix("search.").partition(".")[0]


def _on_top(given: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """The command line wins, also over what the file says of one optimizer alone."""
    in_file, chosen = short_names(stored), short_names(stored | given)
    said = defaultdict(set)  # the hyperparameters that it gives a value or a range
    for key in given:
        head, _, rest = f"optimizer.{key}".partition(".") if key.startswith("search.") else key.partition(".")
        said[head].add(hyperparameter(rest))

    def is_replaced(key: str) -> bool:
        head, _, rest = key.partition(".")
        if head in in_file:
            return head not in chosen or hyperparameter(rest) in said[head] | said["optimizer"]
        if head in ("optimizer", "search") and rest:
            return hyperparameter(rest) in said["optimizer"]
        if head == "schedule" and given.get("schedule", stored.get("schedule")) != stored.get("schedule"):
            return True
        return RIVALS.get(key) in given or (head == "launcher" and given.get("launcher") == "local")

    return {key: value for key, value in stored.items() if not is_replaced(key)} | given


def _refuse_unknown(given: dict[str, Any], model: type[SweepOptions]) -> None:
    plain, optimizers = {*describe(Recipe), *describe(Placement), *KINDS}, short_names(given)
    for key in given:
        head, dot, rest = key.partition(".")
        if model is not TuneOptions and (_is_range(key) or key in describe(TuneOptions)):
            raise InputError(f"'{key}' belongs to `tune`. Use that command, or leave the setting out.")
        if key in plain or (dot and head in {*KINDS, "search", *optimizers}):
            continue
        if dot and head in names("optimizer"):
            raise InputError(f"'{key}' is for {head}, which is not swept. Add it to optimizer=.")
        own = {f"{name}.{rest or key}" for name in optimizers if dot}
        raise unknown("setting", key, plain | own | set(describe(model)) | {"optimizer.lr"})


def _read_experiment(path: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    document = yamlfile.read(path)
    try:
        for key, text in dotted_items(document):
            if key in settings:
                raise InputError(f"'{key}' is given twice. Keep one.")
            if key == "experiment":
                raise InputError("one experiment cannot name another. Copy its settings.")
            settings[key] = _value(key, text, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return settings


def _value(key: str, text: Any, folder: Path) -> Any:
    """A file's value means what the same text means on the command line."""
    if not text:
        raise InputError(f"'{key}' has no value. Give one, or remove the line.")
    if isinstance(text, dict):
        raise InputError(f"'{key}' lists settings. List plain values, and give each optimizer its own entry.")
    if isinstance(text, list):
        if key in NAMES and any(isinstance(item, list) for item in text):
            raise InputError(f"'{key}' has a list within its list. Write the names in one list.")
        items = [one for item in text for one in _items(_value(key, item, folder))]
        return items if key.startswith("launcher.") or _is_range(key) else Listed(items)
    value = parse_value(key, text, folder)
    if isinstance(value, Axis):
        return Axis(_from_folder(key, item, folder) for item in value)
    return _from_folder(key, value, folder)


def _items(value: Any) -> tuple[Any, ...]:
    return (list(value),) if isinstance(value, Listed) else values(value)


def _from_folder(key: str, value: Any, folder: Path) -> Any:
    is_path = key in ("data", "results") or (
        (key in ("task", "optimizer") and ".py:" in value)
        or (key == "launcher" and value not in ("local", *names("launcher")))
    )
    return str(folder / Path(value).expanduser()) if is_path else value
