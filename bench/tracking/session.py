"""The W&B client itself. Only the child process imports this."""

import itertools
import logging.handlers
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import wandb
from wandb.errors import AuthenticationError, CommError, term
from wandb.sdk.lib import wbauth

from bench.config.settings import WandbSettings
from bench.results.files import replacing
from bench.results.folder import RunFolder
from bench.tracking.entries import WandbRun, run_entry

Mode = Literal["online", "offline", "disabled"]

DIGEST = "adabench_digest"
FOLDERS = r"(?<![\w.])[~.]*/(\S*/)?(?=\S)"  # of a path within a text
LONGEST_PAUSE = 15
# The client retries the id of a deleted run until its time is up, so the first try is the shortest.
INIT_SECONDS = (float(os.environ.get("WANDB_INIT_TIMEOUT") or 15), 30, 60)
IDS_ASKED = 4  # of each entry; one that was deleted on the server more often is sent again

# By default a run carries the host, user, paths, git state, packages, console output and system metrics.
PRIVATE: dict[str, Any] = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "disable_job_creation": True,
    "host": "",
    "label_disable": True,
    "program": "",
    "program_abspath": "",
    "program_relpath": "",
    "sagemaker_disable": True,
    "save_code": False,
    "silent": True,
    "symlink": False,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


class WandbSession:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._followed: tuple[RunFolder, WandbSettings] | None = None
        self._pause = 1
        self._open: wandb.Run | None = None
        # The client gives up on an upload with a warning, not an exception.
        self._warnings = logging.handlers.BufferingHandler(capacity=10**6)
        self._set_up()

    def _set_up(self) -> None:
        self._settings = wandb.setup(wandb.Settings(**PRIVATE)).settings
        # What `wandb offline` or WANDB_MODE chose counts for `auto` alone: `sync` must still go online.
        self._users_mode, self._settings.mode = self._settings.mode, "online"
        # System metrics are off. Should the client probe for a cloud all the same, it meets no other host.
        self._settings.x_stats_coreweave_metadata_base_url = self._settings.base_url
        logger = logging.Logger("wandb warnings", logging.WARNING)
        logger.addHandler(self._warnings)
        term.termsetup(self._settings, logger)

    def logged_in(self) -> bool:
        """Asks no server. `wandb.login` would, and would rewrite the user's settings file."""
        try:
            return bool(wbauth.authenticate_session(host=self._settings.base_url, source="", prompt=False))
        except AuthenticationError:
            return False

    def mode(self, settings: WandbSettings) -> Mode:
        wanted = self._users_mode if settings.mode == "auto" else settings.mode
        if wanted == "disabled":
            return "disabled"
        return "online" if wanted not in ("offline", "dryrun") and self.logged_in() else "offline"

    def follow(self, folder: RunFolder, settings: WandbSettings) -> Mode:
        """If online, sends the folder's new rows from now on, between calls."""
        mode = self.mode(settings)
        self._followed, self._pause = ((folder, settings) if mode == "online" else None), 1
        return mode

    def unfollow(self) -> None:
        self._followed = self._open = None

    def seconds_to_next_look(self) -> float | None:
        return self._pause if self._followed else None

    def look(self) -> None:
        assert self._followed
        folder, settings = self._followed
        self._pause = min(2 * self._pause, LONGEST_PAUSE)
        if entry := run_entry(folder):
            self._extend(entry, settings, "online")

    def write(self, entry: WandbRun, settings: WandbSettings, mode: Mode) -> None:
        self._followed = None
        run = self._extend(entry, settings, mode)
        self._open = None
        if entry.media:
            run.log({key: _media(path) for key, path in entry.media.items()}, step=0, commit=True)
        run.summary.update(entry.summary | {DIGEST: entry.digest})
        run.finish(exit_code=0 if entry.complete else 1)
        for record in self._warnings.buffer:
            if "will not be synced" in record.getMessage():
                raise CommError("the server refused some of the data")
        if mode == "offline":
            logged = Path(run.settings.sync_file)
            with replacing(entry.home / f"offline-run-{entry.id}" / logged.name) as file:
                file.write(logged.read_bytes())
        shutil.rmtree(run.settings.root_dir, ignore_errors=True)

    def uploaded(self, settings: WandbSettings, ids: list[str]) -> set[str]:
        """Returns the digests of those of these entries that the project holds in full."""
        api = wandb.Api()
        names = [name for first in ids for name in itertools.islice(_ids(first), IDS_ASKED)]
        project = f"{settings.entity}/{settings.project}" if settings.entity else settings.project
        try:
            runs = list(api.runs(project, {"name": {"$in": names}}, per_page=200, lazy=False))
        except ValueError:  # the project does not exist yet
            return set()
        return {run.summary_metrics.get(DIGEST) for run in runs if run.state in ("finished", "failed")}

    def _extend(self, entry: WandbRun, settings: WandbSettings, mode: Mode) -> wandb.Run:
        """The entry's open run, with the rows that it lacked. Online, the server says which those are."""
        run = self._open = self._open or self._init(entry, settings, mode)
        # A resumed run drops the steps that it has, but `run.step` says so only after the first `log`.
        for rows in (entry.rows[:1], entry.rows[1:]):
            first = run.step
            for row in rows:
                if row["step"] >= first:
                    run.log(row, step=row["step"], commit=True)
        return run

    def _init(self, entry: WandbRun, settings: WandbSettings, mode: Mode) -> wandb.Run:
        self._warnings.flush()
        ids = _ids(entry.id)
        run_id, timeouts = next(ids), list(INIT_SECONDS)
        while True:
            try:
                return wandb.init(
                    id=run_id,
                    name=entry.name,
                    group=entry.group,
                    job_type=entry.job_type,
                    config=entry.config,
                    project=settings.project,
                    entity=settings.entity,
                    mode=mode,
                    reinit="create_new",
                    resume="allow" if mode == "online" else None,
                    dir=tempfile.mkdtemp(dir=self._scratch),
                    settings=wandb.Settings(init_timeout=timeouts[0], stop_fn=lambda: None),
                )
            except CommError as error:
                wandb.teardown()  # or the id stays "in use"
                self._set_up()
                if "deleted" in str(error):  # its id can never be used again
                    run_id = next(ids)
                elif "timed out" in str(error).lower() and timeouts[1:]:
                    del timeouts[0]
                else:
                    raise


def _ids(first: str) -> Iterator[str]:
    """Yields an entry's id, and those that take its place each time that it is deleted on the server."""
    yield first
    yield from (f"{first}-{number}" for number in itertools.count(2))


def _media(path: Path) -> wandb.Table | wandb.Image:
    if path.suffix != ".csv":
        return wandb.Image(path)

    import pandas as pd

    cells = pd.read_csv(path, keep_default_na=False, na_values=[""], dtype={"group": str})
    cells = cells.drop(columns="command", errors="ignore").replace(FOLDERS, "", regex=True)
    return wandb.Table(dataframe=cells, allow_mixed_types=True)
