"""Gets data ready before any run starts, so that no job spends its allocation on it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bench.config.catalog import find_task, names
from bench.config.identity import Configuration
from bench.errors import InputError
from datamodules.cifar import RELEASES
from datamodules.progress import ProgressBar
from datamodules.sources import DataError, Source, identify


def cached_sources(configurations: Iterable[Configuration]) -> list[Source]:
    """Returns the data that these read from the cache. Planning has already read and checked all other."""
    tasks = {(each.config.task.name, each.placement.data) for each in configurations}
    wanted: set[tuple[Any, Path | None]] = {
        (find_task(task).dataset, folder) for task, folder in tasks if task in names("task")
    }
    return [identify(dataset, folder) for dataset, folder in sorted(wanted, key=str) if dataset in RELEASES]


def prepare_data(sources: Iterable[Source], bar: ProgressBar) -> None:
    """Downloads, checks and caches those that the cache lacks."""
    from datamodules import pixels  # it needs NumPy, which `--help` does without

    try:
        for source in sources:
            pixels.prepare(source, bar)
    except DataError as error:
        raise InputError(str(error)) from None
