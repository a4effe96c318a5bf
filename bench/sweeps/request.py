"""What the user asked for: the command line, on top of an experiment file."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from bench.config.builtin_names import names
from bench.config.identity import bare_name
from bench.config.overrides import Axis, flatten, parse, values
from bench.config.resolve import DEFAULTS, KINDS
from bench.config.settings import ROLE_SCALES, Placement, Recipe, build, dotted_keys
from bench.errors import InputError, unknown
from bench.sweeps import yamlfile
from bench.sweeps.experiment import is_range, read_experiment
from bench.sweeps.options import SweepOptions, TuneOptions

RIVALS = {"steps": "epochs", "epochs": "steps", "seed": "seeds", "seeds": "seed"}

Options = TypeVar("Options", bound=SweepOptions)


@dataclass(frozen=True)
class Request(Generic[Options]):
    options: Options
    settings: dict[str, Any]  # of the runs, with an `Axis` for each that varies
    cluster: dict[str, Any]  # launcher.<name>, as typed


def read_request(arguments: list[str], model: type[Options]) -> Request[Options]:
    given = _expand_dictionaries(parse(arguments))
    typed = set(given)
    if "experiment" in given:
        given = _on_top(given, read_experiment(yamlfile.locate("experiment", given["experiment"])))
    if {"seed", "seeds"} <= given.keys():
        raise InputError("Give either seeds= for how many, or seed= for which, and not both.")
    own = {key: given.pop(key) for key in dotted_keys(model) if key in given}
    for key, value in own.items():
        if isinstance(value, Axis):
            fix = "To choose seeds, write seed=3,4 or seed=range(3,9)." if key == "seeds" else "Give one."
            raise InputError(f"'{key}' takes one value. {fix}")
    cluster = {key.partition(".")[2]: given.pop(key) for key in list(given) if key.startswith("launcher.")}
    _refuse_unknown(given, model)
    options = build(model, own)
    if "max_seeds" in typed and not options.adds_seeds:
        raise InputError("max_seeds= is the limit of seeds=auto. Add that, or give seeds= alone.")
    return Request(options, given, cluster)


def short_name(optimizer: Any) -> str:
    """What stands before an optimizer's own settings: `sgdm`, or `Mine` for `my.py:Mine`."""
    return bare_name(str(optimizer))


def short_names(settings: dict[str, Any]) -> set[str]:
    return set(map(short_name, values(settings.get("optimizer", DEFAULTS["optimizer"]))))


def _expand_dictionaries(given: dict[str, Any]) -> dict[str, Any]:
    """`search.lr={log:[1,9]}` as `search.lr.log=[1,9]`."""
    ranges = {key: given.pop(key) for key in list(given) if is_range(key)}
    return given | flatten(ranges)


def setting_of(key: str) -> str:
    """Returns `lr` for `lr` or `search.lr.log`, and `betas.0` for `search.betas.0.linear`."""
    if not key.startswith("search."):
        return key
    parts = key.removeprefix("search.").removeprefix("optimizer.").split(".")
    is_part_of_name = parts[-1].isdigit() or parts[:-1] in ([], ["schedule"], ["task"])  # the form is missing
    return ".".join(parts if is_part_of_name or ".".join(parts) in ROLE_SCALES else parts[:-1])


def is_covered(setting: str, others: Collection[str]) -> bool:
    """Whether `others` has this setting, or the whole list of which it is an item."""
    whole, _, index = setting.rpartition(".")
    return setting in others or (index.isdigit() and whole in others)


def _on_top(given: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """The command line wins, also over what the file says of one optimizer alone."""
    in_file, chosen = short_names(stored), short_names(stored | given)
    said: dict[str, set[str]] = defaultdict(set)  # the settings with a value or a range, by their optimizer
    for key in given:
        head, _, rest = key.partition(".")
        owner, own = (head, rest) if head in chosen else ("", key.removeprefix("optimizer."))
        said[owner].add(setting_of(own))

    def is_replaced(key: str) -> bool:
        head, _, rest = key.partition(".")
        if head in in_file:
            return head not in chosen or is_covered(setting_of(rest), said[head] | said[""])
        if key not in given and is_covered(setting_of(key.removeprefix("optimizer.")), said[""]):
            return True
        if head == "schedule" and given.get("schedule", stored.get("schedule")) != stored.get("schedule"):
            return True
        return RIVALS.get(key) in given or (head == "launcher" and given.get("launcher") == "local")

    return {key: value for key, value in stored.items() if not is_replaced(key)} | given


def _refuse_unknown(given: dict[str, Any], model: type[SweepOptions]) -> None:
    plain, optimizers = {*dotted_keys(Recipe), *dotted_keys(Placement), *KINDS}, short_names(given)
    for key in given:
        head, dot, rest = key.partition(".")
        if model is not TuneOptions and (is_range(key) or key in dotted_keys(TuneOptions)):
            raise InputError(f"'{key}' belongs to `tune`. Use that command, or leave the setting out.")
        if key in plain or (dot and head in {*KINDS, "search", *optimizers}):
            continue
        if dot and head in names("optimizer"):
            raise InputError(f"'{key}' is for {head}, which is not swept. Add it to optimizer=.")
        own = {f"{name}.{rest or key}" for name in optimizers if dot}
        raise unknown("setting", key, plain | own | set(dotted_keys(model)) | {"optimizer.lr"})
