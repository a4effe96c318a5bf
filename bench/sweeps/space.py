"""What `tune` searches for one optimizer on one task: a range for each setting."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bench.config.overrides import spell
from bench.config.settings import SEARCHABLE
from bench.config.specs import OptimizerSpec, Spec
from bench.errors import InputError, unknown
from bench.sweeps.grid import Block
from bench.sweeps.request import is_covered
from optimizers.roles import items_of

Scale = Callable[[float], float]

SCALES: dict[str, tuple[Scale, Scale]] = {  # to and from the scale on which points are evenly spread
    "linear": (float, float),
    "log": (math.log, math.exp),
    "log_complement": (lambda value: -math.log1p(-value), lambda scaled: -math.expm1(-scaled)),
}
FORMS = (*SCALES, "choice")
ROLE_RANGES = {  # for every optimizer, ours or not
    "step_size": ("log", 1e-10, 1e8),  # only the bounds within which its range is found
    "momentum": ("log_complement", 0.0, 0.97),
    "second_moment": ("log_complement", 0.9, 0.9999),
    "epsilon": ("log", 1e-12, 1e-4),
}
DECAY_SPAN = 20  # weight decay goes this far to either side of the task's
EDGE = 0.1  # the share of a range at either end


@dataclass(frozen=True)
class Range:
    form: str  # one of FORMS
    values: list[Any]
    is_whole: bool = False

    def at(self, share: float) -> Any:
        """Returns the value at this share of the way from the low end."""
        if self.form == "choice":
            return self.values[int(share * len(self.values))]
        forward, back = SCALES[self.form]
        low, high = map(forward, self.values)
        value = back(low + share * (high - low))
        if self.is_whole:
            return round(value)
        # Four digits read well, and hide the last bits, in which machines' logarithms differ.
        if self.form == "log_complement":
            return round(1 - float(f"{1 - value:.4g}"), 15)
        narrowness = max(map(abs, self.values)) / (self.values[1] - self.values[0])
        return float(f"{value:.{4 + max(0, int(math.log10(narrowness)))}g}")

    def is_near_end(self, value: Any, margin: float = EDGE) -> bool:
        """Whether a value lies within `margin` of an end, or beyond it. Zero is a natural end."""
        if self.form == "choice":
            return False
        low, high, scaled = map(SCALES[self.form][0], [*self.values, value])
        share = (scaled - low) / (high - low)
        return (share <= margin and self.values[0] != 0) or share >= 1 - margin


@dataclass(frozen=True)
class Space:
    """Ranges by their setting's full name, such as `optimizer.betas.0`. Those with a role come first."""

    ranges: dict[str, Range]
    roles: dict[str, str]  # of the settings that have one
    given: list[str]  # the settings whose range is the user's, and not the protocol's

    @property
    def step_size(self) -> str | None:
        """The setting whose range is yet to be found, unless the user gave it a range or a value."""
        return next(
            (key for key, role in self.roles.items() if role == "step_size" and key not in self.given), None
        )


def search_space(block: Block, schedule: Spec) -> Space:
    """Returns each role's range, then the optimizer's own, then the user's, less the fixed settings."""
    optimizer = block.optimizer
    roles = {f"optimizer.{name}": role for role, name in optimizer.roles.items()}
    own = {f"optimizer.{name}": written for name, written in optimizer.search_on(block.task).items()}
    for key in block.ranges.keys() & block.settings.keys():
        raise InputError(f"{optimizer.name}'s {short_key(key)} has both a value and a range. Keep one.")

    decided = {*block.settings, *block.ranges, *(f"optimizer.{name}" for name in optimizer.fixed)}
    written = {key: span for key, span in own.items() if not is_covered(key, decided)} | block.ranges
    ranges: dict[str, Range] = {}
    for key in [*roles, *sorted(written.keys() - roles.keys())]:
        if key in written:
            ranges[key] = _written_range(key, written[key], block, schedule)
            if roles.get(key) in ("momentum", "second_moment"):
                _check_is_rate(key, ranges[key])
        elif not is_covered(key, {*decided, *own}) and (span := _role_range(roles[key], block, ranges)):
            ranges[key] = span
    roles = {key: role for key, role in roles.items() if key in ranges}
    return Space(
        ranges, roles, [key for key in ranges if key in block.ranges or key in roles.keys() & own.keys()]
    )


def short_key(key: str) -> str:
    """Returns a setting's name as `search.` takes it: `lr`, `clip` or `schedule.warmup`."""
    return key.removeprefix("optimizer.")


def _role_range(role: str, block: Block, others: dict[str, Range]) -> Range | None:
    """Returns the protocol's range, within the optimizer's limits. A task without weight decay gets none."""
    optimizer = block.optimizer
    name = optimizer.roles[role]
    if role == "weight_decay":
        chosen = next(block.points()) | {key: span.at(0.5) for key, span in others.items()}
        usual = optimizer.settings_on(block.task, {short_key(key): chosen[key] for key in chosen})[name]
        form, low, high = "log", float(f"{usual / DECAY_SPAN:.4g}"), float(f"{usual * DECAY_SPAN:.4g}")
    else:
        form, low, high = ROLE_RANGES[role]
    if isinstance(limit := optimizer.limits.get(name.partition(".")[0]), str):
        least, most = map(float, limit[1:-1].split(","))
        low, high = max(low, least), min(high, most)
    return Range(form, [low, high]) if low < high else None


def _written_range(key: str, written: Any, block: Block, schedule: Spec) -> Range:
    """Reads `{"log": [low, high]}` and the like. Whether its values are allowed is left to `resolve`."""
    name = short_key(key)
    form, values = next(iter(written.items())) if isinstance(written, dict) and written else ("", written)
    if form not in FORMS or not isinstance(values, list) or not values:
        raise InputError(
            f"Cannot read the range of {name}. Write search.{name}.log=[low,high], "
            "or linear, log_complement or choice in place of log."
        )
    is_whole = key not in SEARCHABLE and _is_whole(key, values, block.optimizer, schedule)
    if form == "choice":
        return Range(form, values)
    least, most = 0 if form == "log" else -math.inf, 1 if form == "log_complement" else math.inf
    is_pair = len(values) == 2 and all(type(value) in (int, float) for value in values)
    if not is_pair or not least < values[0] < values[1] < most:
        given = spell(f"search.{name}.{form}", values)
        raise InputError(f"{given}: give [low,high] with {least} < low < high < {most}.")
    if key.removeprefix("schedule.") in schedule.steps_or_fraction:
        is_whole = values[1] > 1
        if values[1] == 1 or (is_whole and values[0] % 1):
            given = spell(f"search.{name}.{form}", values)
            raise InputError(f"{given}: give whole steps, as [0,200], or fractions below 1, as [0,0.2].")
    return Range(form, values, is_whole)


def _check_is_rate(key: str, span: Range) -> None:
    """Refuses an average that would not decay, also where the optimizer declares no limit."""
    if any(type(value) in (int, float) and not 0 <= value < 1 for value in span.values):
        given = spell(f"search.{short_key(key)}.{span.form}", span.values)
        raise InputError(f"{given}: each value should be a number in [0, 1).")


def _is_whole(key: str, ends: list[Any], optimizer: OptimizerSpec, schedule: Spec) -> bool:
    """Whether a setting takes whole numbers. It refuses a setting that cannot be searched.

    A default of 1 may stand for any number, so it counts only with a limit, or with a range such as [2,10].
    """
    defaults = {
        f"{spec.kind}.{name}": default
        for spec in (optimizer, schedule)
        for name, default in items_of(dict.fromkeys(spec.required) | spec.settings)
    }
    if key not in defaults:
        raise unknown(
            f"setting of {optimizer.name} to search:",
            short_key(key),
            map(short_key, [*defaults, *SEARCHABLE]),
        )
    if isinstance(defaults[key], list) and not isinstance(ends[0], list):
        raise InputError(
            f"{short_key(key)} is a list. Search its items, as in search.{short_key(key)}.0.linear=."
        )
    kind, name = key.split(".")[:2]
    spec = optimizer if kind == "optimizer" else schedule
    has_whole_ends = all(type(end) is int for end in ends) and ends[1:] != [ends[0] + 1]
    return name in spec.whole or (type(defaults[key]) is int and (name in spec.limits or has_whole_ends))
