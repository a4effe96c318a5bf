"""`<results>/inputs/`: the files that plug-ins read as they ran, and that their ids do not cover.

Planning cannot foresee a name that a setting or the run itself makes up. So a run notes such a file with its
hash, and while that run's result stands, its plug-ins are refused any other content under that name.
"""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from bench.config.identity import Configuration, Run, digest
from bench.errors import InputError
from bench.plugins.opened import watching_files
from bench.plugins.sources import code_hash
from bench.results.folder import DONE, RunFolder

MOST_FILES = 1000  # that one run notes; a larger data set belongs in `data=`


def refuse_changed_inputs(configuration: Configuration) -> None:
    """Refuses to reuse or add to results if a file that they came from has changed."""
    for file, (content, run_id) in _noted(configuration).items():
        if content and Path(file).is_file() and code_hash(file) != content:
            raise InputError(
                f"{file} has changed since the run {run_id} read it, and no id covers it. Give another "
                "results=, or delete the runs that read it. For an id that follows its content, move it "
                "into data=, or read it at the top of your plug-in's file."
            )


@contextlib.contextmanager
def recording_inputs(run: Run) -> Iterator[None]:
    """Notes, during the block, the files that the run's plug-ins read outside their id and `data=`."""
    covered, data = run.configuration.files, run.placement.data
    noted, seen = _noted(run.configuration), set[tuple[Path, bool]]()

    def on_file(file: Path, is_written: bool) -> None:
        is_known = (file, is_written) in seen or (file, True) in seen or len(seen) >= MOST_FILES
        if is_known or (data and file.is_relative_to(data.resolve())):
            return
        seen.add((file, is_written))
        content = None if is_written else code_hash(str(file))
        # A queued job has copies of the covered files, under their whole paths, but may open an original.
        if planned := [hashed for path, hashed in covered.items() if path.endswith(str(file))]:
            if content and content not in planned:
                raise InputError(f"{file} has changed since this run was planned. Run the command again.")
        elif not is_written and str(file) not in noted:
            _note(run, file, content)
        elif is_written and ((file, False) in seen or noted.get(str(file), [None])[0]):
            _note(run, file, None)  # it is the plug-in's own log or cache, and no input

    with watching_files(on_file) if covered else contextlib.nullcontext():
        yield


def _record(configuration: Configuration) -> Path:
    return (
        configuration.placement.results / "inputs" / f"{digest(sorted(configuration.files.values()))}.jsonl"
    )


def _note(run: Run, file: Path, content: str | None) -> None:
    _record(run.configuration).parent.mkdir(parents=True, exist_ok=True)
    with _record(run.configuration).open("a") as record:
        record.write(json.dumps([str(file), content, run.id]) + "\n")


def _noted(configuration: Configuration) -> dict[str, tuple[str | None, str]]:
    """Returns each file's hash, or None if it is no input, with a run that read it and still stands."""
    record, lines = _record(configuration), dict[tuple[str, str], str | None]()
    for line in record.read_text().splitlines() if configuration.files and record.exists() else []:
        with contextlib.suppress(ValueError, TypeError):  # a line that a full disk cut short
            file, content, run_id = json.loads(line)
            lines.pop((file, run_id), None)  # the latest line has the last word
            lines[file, run_id] = content
    standing = {each for each in {run_id for _, run_id in lines} if _stands(configuration, each)}
    ordered = sorted(lines.items(), key=lambda each: each[1] is None)
    return {file: (content, run_id) for (file, run_id), content in ordered if run_id in standing}


def _stands(configuration: Configuration, run_id: str) -> bool:
    """Returns whether a run has left a result or a checkpoint, or is under way."""
    folder = RunFolder.of(configuration.placement.results, run_id)
    status = (folder.read_summary() or {}).get("status")
    return status in (*DONE, "running") or folder.checkpoint.exists()
