"""The files that plug-ins read as they ran, and that their ids do not cover.

Planning cannot foresee a name that a setting or the run itself makes up. So a run notes such a file with its
hash, and while that run's result stands, the code that read it is refused any other content under that name.
Each run has its own notes. `<results>/inputs/` has the latest for each file of code, which is quick to check.
"""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from bench.config.identity import Configuration, Run, digest
from bench.errors import InputError
from bench.plugins.opened import Opened, watching_files
from bench.plugins.sources import code_hash
from bench.results.folder import DONE, RunFolder, folder_of

MOST_FILES = 1000  # that one run notes; a larger data set belongs in `data=`
MOST_NAMED = 3
NOTES = "inputs.jsonl"


def refuse_changed_inputs(configuration: Configuration) -> None:
    """Refuses to reuse or add to results if a file that they came from has changed."""
    results = configuration.placement.results
    codes = set(configuration.files.values()) if (results / "inputs").is_dir() else ()
    latest = (note for code in codes for note in _read(_latest_notes(results, code)).items())
    for name, then in latest:
        if not then or (now := _hash(name)) in (then, None):
            continue
        readers = [
            notes.parent.name
            for notes in sorted((results / "runs").glob(f"*/{NOTES}"))
            if _read(notes).get(name) not in (None, now) and _stands(RunFolder(notes.parent))
        ]
        if readers:
            more = f" and {len(readers) - MOST_NAMED} more" * (len(readers) > MOST_NAMED)
            raise InputError(
                f"{name} has changed since the run {', '.join(readers[:MOST_NAMED])}{more} read it, and no "
                f"id covers it. Give another results=, or delete the runs whose {NOTES} names it. For an id "
                "that follows its content, move it into data=, or read it at the top of your plug-in's file."
            )


@contextlib.contextmanager
def recording_inputs(run: Run) -> Iterator[None]:
    """Notes, during the block, the files that the run's plug-ins read outside their id and `data=`."""
    covered, data = run.configuration.files, run.placement.data
    own: dict[str, str | None] = {}  # this run's notes
    latest: dict[Path, dict[str, str | None]] = {}

    def note(name: str, content: str | None, by: str) -> None:
        path = _latest_notes(
            run.placement.results, covered.get(os.path.realpath(by)) or min(covered.values())
        )
        if path not in latest:
            latest[path] = _read(path)
        if latest[path].get(name) != content:
            _append(path, name, content)
        if own.get(name) != content:
            _append(folder_of(run).path / NOTES, name, content)
        own[name] = latest[path][name] = content

    def on_file(opened: Opened) -> None:
        name = str(opened.file)
        is_known = name in own and not (opened.is_written and own[name])
        if is_known or len(own) >= MOST_FILES or (data and opened.file.is_relative_to(data.resolve())):
            return
        content = None if opened.is_written else _hash(name)  # its own log or cache is no input
        # A queued job has copies of the covered files, under their whole paths, but may open an original.
        if planned := [hashed for path, hashed in covered.items() if path.endswith(name)]:
            if content and content not in planned:
                raise InputError(f"{name} has changed since this run was planned. Run the command again.")
            own[name] = None
            return
        note(name, content, opened.by)
        if (
            content
            and opened.is_listed
            and (alike := f"{opened.file.parent}/*{opened.file.suffix}") not in own
        ):
            note(alike, _hash(alike), opened.by)

    with watching_files(on_file) if covered else contextlib.nullcontext():
        yield


def _hash(name: str) -> str | None:
    """Returns the hash of a file or, for `folder/*.suffix`, of those files' names, if it is there."""
    path = Path(name)
    if path.name.startswith("*") and path.parent.is_dir():
        files = (each for each in path.parent.iterdir() if each.suffix == path.name[1:] and each.is_file())
        return digest(sorted(each.name for each in files if not each.name.startswith(".")))
    return code_hash(name) if path.is_file() else None


def _latest_notes(results: Path, code: str) -> Path:
    return results / "inputs" / f"{code[:16]}.jsonl"


def _append(path: Path, name: str, content: str | None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as notes:
        notes.write(json.dumps([name, content]) + "\n")


def _read(path: Path) -> dict[str, str | None]:
    """Returns each file's last hash, or None if it is no input."""
    notes = {}
    for line in path.read_text().splitlines() if path.exists() else []:
        with contextlib.suppress(ValueError, TypeError):  # a line that a full disk cut short
            name, content = json.loads(line)
            notes[name] = content
    return notes


def _stands(folder: RunFolder) -> bool:
    """Returns whether a run has left a result or a checkpoint, or is under way."""
    status = (folder.read_summary() or {}).get("status")
    return status in (*DONE, "running") or folder.checkpoint.exists()
