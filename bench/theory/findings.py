"""What a check returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from numpy.typing import ArrayLike

Conclusion = Literal["holds", "violated", "inconclusive", "not_applicable"]
Conditions = dict[str, bool]  # each in words, and whether it is met


class Estimate(NamedTuple):
    """A measured value and its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class BoundCheck:
    """The claim is that what was `measured` is at most `bound`."""

    what: str
    measured: Estimate
    bound: float
    refuted_above: float = -math.inf  # where exceeding `bound` is not yet enough to refute the claim

    @property
    def slack(self) -> float:
        return self.bound - self.measured.value

    @property
    def outcome(self) -> Conclusion:
        if self.measured.high <= self.bound:
            return "holds"
        return "violated" if self.measured.low > max(self.bound, self.refuted_above) else "inconclusive"

    def to_json(self) -> dict[str, Any]:
        value, low, high = self.measured
        own = {"what": self.what, "measured": value, "interval": [low, high], "bound": self.bound}
        return own | {"slack": self.slack, "outcome": self.outcome}


def deciding(comparisons: Sequence[BoundCheck]) -> BoundCheck:
    """The one with the worst outcome and, of those, the least slack."""
    severity = ("violated", "inconclusive", "holds")
    return min(comparisons, key=lambda each: (severity.index(each.outcome), each.slack))


@dataclass(frozen=True)
class Line:
    label: str
    x: ArrayLike
    y: ArrayLike
    band: tuple[ArrayLike, ArrayLike] | None = None
    style: Literal["measured", "bound", "reference"] = "measured"
    colour: int | None = None  # lines that belong together share one; the rest are black

    @classmethod
    def of(cls, label: str, x: ArrayLike, estimates: Sequence[Estimate], colour: int = 0) -> "Line":
        values, lows, highs = zip(*estimates, strict=True)
        return cls(label, x, values, (lows, highs), colour=colour)


@dataclass(frozen=True)
class Panel:
    x_label: str
    y_label: str
    lines: list[Line]
    x_scale: str = "log"
    y_scale: str = "log"


@dataclass(frozen=True)
class Finding:
    outcome: Conclusion
    reason: str
    conditions: Conditions
    shown: BoundCheck | None = None  # the one in the table's row
    comparisons: list[BoundCheck] = field(default_factory=list)
    panels: list[Panel] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return {
            **(self.shown.to_json() if self.shown else {}),
            "outcome": self.outcome,
            "reason": self.reason,
            "conditions": self.conditions,
            "comparisons": [each.to_json() for each in self.comparisons],
            **self.details,
        }


def unmet(conditions: Conditions) -> Finding | None:
    """The finding, if a condition fails."""
    failed = [condition for condition, is_met in conditions.items() if not is_met]
    return Finding("not_applicable", f"Not met: {'; '.join(failed)}.", conditions) if failed else None
