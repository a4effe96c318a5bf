"""Uploading a whole results folder."""

import contextlib
import itertools
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.config.settings import WandbSettings
from bench.errors import InputError, WorkError
from bench.results.folder import CorruptError, RunFolder
from bench.results.scan import Scan, scan
from bench.tracking.client import Client, TrackingError, borrowed
from bench.tracking.entries import WandbRun, quantile_entries, report_entry, run_entry

PATIENCE_SECONDS = 180
MOST_CLIENTS = 4  # an upload is mostly waiting
RUNS_A_CLIENT = 10
ENTRIES_A_QUERY = 100  # a shared project may hold any number of other people's runs


def sync(results: Path, settings: WandbSettings) -> dict[str, Any]:
    """Uploads the runs, their groups' quantiles and the report, leaving out what W&B already has."""
    if settings.mode in ("offline", "disabled"):
        raise InputError(f"sync uploads, which wandb.mode={settings.mode} forbids. Leave that setting out.")
    found = scan(results)
    sent: Counter[str] = Counter()
    unchanged: Counter[str] = Counter()
    try:
        with contextlib.ExitStack() as loans:
            first = loans.enter_context(borrowed())
            if not first.call("logged_in"):
                raise InputError("You are not logged in to W&B. Run `wandb login`, then this command again.")
            clients, entries = [first], filter(None, _entries(results, found))
            while batch := list(itertools.islice(entries, ENTRIES_A_QUERY)):
                ids = [entry.id for entry in batch]
                there = first.call("uploaded", settings, ids, seconds=PATIENCE_SECONDS)
                unchanged.update(entry.job_type for entry in batch if entry.digest in there)
                lacking = [entry for entry in batch if entry.digest not in there]
                while len(clients) < min(1 + len(lacking) // RUNS_A_CLIENT, MOST_CLIENTS):
                    clients.append(loans.enter_context(borrowed()))
                for entry in _upload(clients, iter(lacking), settings):
                    sent[entry.job_type] += 1
                    if sys.stderr.isatty():
                        print(f"uploaded {entry.name}", file=sys.stderr)
    except TrackingError as error:
        raise WorkError(
            f"W&B failed after {sent['train']} runs ({error}). Run sync again: it goes on from there."
        ) from None
    return {
        "project": settings.project,
        "uploaded": sent["train"],
        "unchanged": unchanged["train"],
        "running": sum(summary["status"] == "running" for summary in found.summaries),
        "quantiles": sent["quantiles"],
        "report": bool(sent["report"]),
        "corrupt": sorted({str(path) for path in found.corrupt}),
    }


def _entries(results: Path, found: Scan) -> Iterator[WandbRun | None]:
    for summary in found.summaries:
        if summary["status"] not in ("running", "pending"):  # a running one may be writing to W&B itself
            folder = RunFolder.of(results, summary["id"])
            try:
                yield run_entry(folder)
            except (CorruptError, OSError):
                found.corrupt.append(folder.path)
    if found.summaries:
        yield from quantile_entries(results, found)
    yield report_entry(results)


def _upload(
    clients: list[Client], entries: Iterator[WandbRun], settings: WandbSettings
) -> Iterator[WandbRun]:
    while turn := list(zip(clients, itertools.islice(entries, len(clients)), strict=False)):
        for client, entry in turn:
            client.send("write", entry, settings, "online")
        for client, entry in turn:
            client.receive(PATIENCE_SECONDS)
            yield entry
