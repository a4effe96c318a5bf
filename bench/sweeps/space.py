"""An optimizer's search space, and the quasi-random points that `tune` tries in it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bench.config.overrides import spell
from bench.errors import InputError, unknown
from bench.sweeps.grid import Block

Scale = Callable[[float], float]

SCALES: dict[str, tuple[Scale, Scale]] = {  # to and from the scale on which points are evenly spread
    "linear": (float, float),
    "log": (math.log, math.exp),
    "log_complement": (lambda value: -math.log1p(-value), lambda scaled: -math.expm1(-scaled)),
}
DEFAULT_SPAN = 30  # where no space is declared, lr goes this far to either side of its default
EDGE = 0.1  # the share of a range at either end


@dataclass(frozen=True)
class Range:
    form: str  # one of SCALES, or choice
    values: list[Any]
    is_whole: bool = False

    def at(self, share: float) -> Any:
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

    def is_edge(self, value: Any, tried: list[Any]) -> bool:
        """Near an end, or with no trial beyond it. Zero is a natural end."""
        if self.form == "choice":
            return False
        low, high, scaled = map(SCALES[self.form][0], [*self.values, value])
        share = (scaled - low) / (high - low)
        is_low = share <= EDGE or value == min(tried)
        return (is_low and self.values[0] != 0) or share >= 1 - EDGE or value == max(tried)


def search_space(block: Block) -> dict[str, Range]:
    """What the optimizer declares, with the user's ranges, and without what the user has fixed."""
    optimizer = block.optimizer
    defaults = dict.fromkeys(optimizer.required) | optimizer.settings_on(block.task)
    declared = optimizer.search_on(block.task)
    if not declared and isinstance(lr := defaults.get("lr"), int | float) and lr > 0:
        declared = {"lr": {"log": [lr / DEFAULT_SPAN, lr * DEFAULT_SPAN]}}
    space = {}
    for name, written in (declared | block.ranges).items():
        if name not in defaults:
            raise unknown(f"setting of {optimizer.name} to search:", name, defaults)
        if f"optimizer.{name}" not in block.settings:
            is_whole = type(defaults[name]) is int and name in optimizer.limits
            space[name] = _range(name, written, is_whole)
            for value in space[name].values:
                optimizer.checked(name, value)
        elif name in block.ranges:
            raise InputError(f"{optimizer.name}'s {name} has both a value and a range. Keep one.")
    if not space:
        raise InputError(f"{optimizer.name} has nothing to tune. Give a range, as in search.lr.log=[1e-4,1].")
    return space


def _range(name: str, written: Any, is_whole: bool) -> Range:
    form, values = next(iter(written.items())) if isinstance(written, dict) and written else ("", written)
    if form not in (*SCALES, "choice") or not isinstance(values, list) or not values:
        raise InputError(
            f"Cannot read the range of {name}. Write search.{name}.log=[low,high], "
            "or linear, log_complement or choice in place of log."
        )
    if form != "choice":
        least, most = 0 if form == "log" else -math.inf, 1 if form == "log_complement" else math.inf
        is_pair = len(values) == 2 and all(isinstance(value, int | float) for value in values)
        if not is_pair or not least < values[0] < values[1] < most:
            given = spell(f"search.{name}.{form}", values)
            raise InputError(f"{given}: give [low,high] with {least} < low < high < {most}.")
    return Range(form, values, is_whole and form != "choice")


def trial_points(space: dict[str, Range], trials: int, optimizer: str) -> list[dict[str, Any]]:
    """The first distinct points of Sobol's sequence, so that more trials keep the earlier ones.

    Unscrambled, it is the same in every version of SciPy. Its first point is a corner, and is left out.
    """
    from scipy.stats import qmc

    points: dict[str, dict[str, Any]] = {}
    for shares in qmc.Sobol(len(space), scramble=False).random_base2(trials.bit_length() + 6)[1:]:
        point = {f"optimizer.{name}": space[name].at(float(u)) for name, u in zip(space, shares, strict=True)}
        points[str(point)] = point
        if len(points) == trials:
            return list(points.values())
    raise InputError(
        f"{optimizer}'s search space has only {len(points)} points, too few for trials={trials}. "
        "Widen it, or ask for fewer."
    )
