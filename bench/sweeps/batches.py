"""Which batches of seeds a sweep needs: a problem with known answers runs a range of seeds as one."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench.config.identity import Configuration, Run
from bench.results.folder import DONE
from bench.results.scan import scan


def known_batches(results: Path) -> dict[str, list[dict[str, Any]]]:
    """The summaries of a folder's runs by group, the most useful first."""
    found = defaultdict(list)
    summaries = scan(results, may_be_empty=True).summaries
    for summary in sorted(summaries, key=_usefulness, reverse=True):
        found[summary["group"]].append(summary)
    return found


def _usefulness(summary: dict[str, Any]) -> tuple[bool, bool, int]:
    return summary["status"] in DONE, summary["status"] != "pending", summary["seeds"]


def cover(configuration: Configuration, seeds: Sequence[int], known: list[dict[str, Any]]) -> list[Run]:
    """Finished batches, then unfinished ones that hold no other seeds, then a new batch for each gap."""
    wanted = np.arange(seeds.start, seeds.stop) if isinstance(seeds, range) else np.array(seeds)
    is_open = np.ones(len(wanted), dtype=bool)
    runs = []
    for summary in known:
        first, count = summary["seed"], summary["seeds"]
        low, high = np.searchsorted(wanted, [first, first + count])
        if is_open[low:high].any() and (summary["status"] in DONE or high - low == count):
            is_open[low:high] = False
            runs.append(Run(configuration, first, count))
    left = wanted[is_open]
    gaps = np.split(left, np.flatnonzero(np.diff(left) > 1) + 1)
    runs += [Run(configuration, int(gap[0]), len(gap)) for gap in gaps if len(gap)]
    return sorted(runs, key=lambda run: run.seed)
