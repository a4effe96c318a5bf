"""Judges the theorems' assumptions by what the seeds of one configuration measured along their paths."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.special import bdtrc

from bench.config.builtin_names import names
from bench.metrics import MORE_PROBES
from bench.results.estimates import Column
from bench.wording import plural

Status = Literal["consistent", "contradicted", "not_measured"]
Settings = dict[str, Any]  # of a configuration, by their dotted names

FALSE_ALARMS = 0.05  # of one seed's interval, and of a verdict over all seeds
ALONG_THE_PATH = "Constants are measured only along the path, so the theorems' own may be larger."
MEASURED_BY = {  # what `measure=` must name for each
    **dict.fromkeys(("smoothness", "l0", "l1", "gap"), "smoothness"),
    **dict.fromkeys(("sub_gaussian", "tails", "alignment"), "noise"),
}


@dataclass(frozen=True)
class Assumption:
    name: str
    speaks_to: tuple[str, ...]  # its names in the papers
    status: Status
    reason: str  # what was found or, if nothing was measured, the setting that would


def judge_assumptions(column: Column, settings: Settings) -> list[Assumption]:
    """Returns each assumption's status. `column` gives a metric for each finished seed, as `Seeds` does."""
    constants = measured_constants(column, settings)
    tails = _light_tails(column, constants, settings)
    return [
        Assumption("bounded gradients", ("Zhou 4.1",), *_bounded(constants, tails[0])),
        Assumption("smoothness", ("Zhou 4.2", "Li H1"), *_smooth(constants, settings)),
        Assumption("sub-Gaussian noise", ("Zhou 5.1", "Li H4′"), *tails),
        Assumption("unbiased gradients", ("Li H3",), *_unbiased(column, settings)),
    ]


def measured_constants(column: Column, settings: Settings) -> dict[str, float]:
    """Returns the largest value on any seed of each constant that was measured."""
    was_clipped = settings.get("clip") and not (column("clipped_fraction") == 0).all()
    found = {
        "g_inf": column("g_inf_unclipped")
        if was_clipped
        else np.fmax(column("g_inf"), column("g_inf_unclipped")),
        "smoothness": np.fmax.reduce(
            [column("smoothness"), np.abs(column("sharpness")), column("sharpness_peak")]
        ),
        "l0": column("smoothness_l0"),
        "l1": column("smoothness_l1"),
        "gap": column("initial_gap"),
        "sub_gaussian": np.sqrt(np.maximum(column("noise_top_variance"), 0)),
        "noise_variance": column("noise_variance"),
    }
    return {name: float(np.nanmax(values)) for name, values in found.items() if not np.isnan(values).all()}


def cure(name: str, settings: Settings, others: Iterable[str] = ()) -> str:
    """Returns what a run needs for one of `MEASURED_BY`.

    A new `measure=` keeps what the runs have, and adds what the `others` need, since a bound needs all.
    """
    present = {each.partition("@")[0] for each in settings.get("measure") or ()} & set(names("measure"))
    task = "a task that declares lower_bound"
    if MEASURED_BY[name] in present:
        return (
            f"{task}, below its first loss"
            if name == "gap"
            else f"{MORE_PROBES}, unless a warning of the runs names another cure"
        )
    wanted = present | {MEASURED_BY[each] for each in (name, *others) if each in MEASURED_BY}
    return f"measure=[{','.join(sorted(wanted))}]" + f", on {task}" * (name == "gap")


def _not_measured(setting: str) -> tuple[Status, str]:
    return "not_measured", f"Run with {setting}."


def _bounded(constants: dict[str, float], tails: Status) -> tuple[Status, str]:
    """A finite run always has a largest entry, so only a heavy tail can speak against a bound."""
    largest = f"The largest entry is {constants['g_inf']:.3g}." if "g_inf" in constants else ""
    if tails == "contradicted":
        return tails, f"Bounded gradients would have no heavy tail. {largest}".strip()
    return ("consistent", largest) if largest else _not_measured("growth=true and clip=null")


def _smooth(constants: dict[str, float], settings: Settings) -> tuple[Status, str]:
    """Some L fits any finite path, so the data only say how large it must be."""
    if "smoothness" not in constants:
        return _not_measured(cure("smoothness", settings))
    reason = f"L is at least {constants['smoothness']:.3g}."
    if constants.get("l1") and "l0" in constants:
        reason += f" The steps' values lie below {constants['l0']:.3g} + {constants['l1']:.3g}·‖∇f‖."
    return "consistent", reason


def _light_tails(column: Column, constants: dict[str, float], settings: Settings) -> tuple[Status, str]:
    index, low = column("noise_tail_index"), column("noise_tail_index_low")
    is_heavy = np.isfinite(index)  # in a batch of seeds, a light tail has an infinite index
    if not (seeds := int((is_heavy | ~np.isnan(low)).sum())):
        return _not_measured(cure("tails", settings))
    heavy = int(is_heavy.sum())
    count = f"{heavy:,} of {plural(seeds, 'seed')}"
    if _is_beyond_chance(heavy, seeds):
        return (
            "contradicted",
            f"The noise has a heavy tail on {count}, of index {np.median(index[is_heavy]):.2g}.",
        )
    if heavy:
        reason = f"A heavy tail on {count} may be chance."
    else:
        hidden = f" of index above {least:.2g}" if (least := np.nanmedian(low)) else ""
        reason = f"No heavy tail was found, but one{hidden} could be missed."
    sigma = f" σ is at least {constants['sub_gaussian']:.3g}." if "sub_gaussian" in constants else ""
    return "consistent", reason + sigma


def _unbiased(column: Column, settings: Settings) -> tuple[Status, str]:
    value, low, high = (column(f"gradient_alignment{end}") for end in ("", "_low", "_high"))
    if not (seeds := int((~np.isnan(low + high)).sum())):
        return _not_measured(cure("alignment", settings))
    margin = (high - low) / 4  # the intervals cover a little less than 95%, and these over 99%
    off = int(((high + margin < 1) | (low - margin > 1)).sum())
    if np.isnan(value).all():
        size = f"between {np.nanmedian(low):.2g} and {np.nanmedian(high):.2g}"
    else:
        size = f"{np.nanmedian(value):.3g}"
    reason = (
        f"The alignment with ∇f is {size}, and clearly differs from 1 on {off:,} of {plural(seeds, 'seed')}."
    )
    if not _is_beyond_chance(off, seeds):
        return "consistent", reason
    fix = "" if settings.get("independent_batches") else " Run with independent_batches=true."
    return "contradicted", reason + fix


def _is_beyond_chance(alarms: int, seeds: int) -> bool:
    """Returns whether more seeds speak against an assumption than their false alarms would explain."""
    return alarms > 0 and bool(bdtrc(alarms - 1, seeds, FALSE_ALARMS) <= FALSE_ALARMS + 1e-12)
