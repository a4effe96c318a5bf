"""A copy of the suite and of the user's plug-ins, so that a queued job runs them as they were."""

import os
import shutil
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from bench.config.identity import Configuration
from bench.plugins.sources import check_unchanged, is_code, is_installed
from bench.results.files import writing
from bench.revision import NOTE, ROOT, commit

PACKAGES = ("bench", "configs", "datamodules", "optimizers", "slurm")
START = """\
import sys

sys.path[1:1] = {copies!a}

from slurm.job import main

raise SystemExit(main(*sys.argv[1:]))
"""


class Snapshot:
    """A folder that Python can run."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def take(self, configurations: Iterable[Configuration]) -> None:
        files: dict[str, str] = {}
        roots: dict[Path, None] = {}
        for configuration in configurations:
            for file in self._own_files(configuration).keys() - files.keys():
                files[file] = configuration.files[file]
                roots |= dict.fromkeys(_import_roots(Path(file), configuration))
        with writing(self.path):
            for package in PACKAGES:
                skipped = shutil.ignore_patterns("__pycache__", ".*")
                shutil.copytree(ROOT / package, self.path / package, ignore=skipped)
            (self.path / NOTE).write_text(commit() or "")
            for file in files:
                self._copy_of(file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, self._copy_of(file))
            check_unchanged(files)
            copies = [str(self._copy_of(root)) for root in roots]
            start = START.format(copies=copies)
            (self.path / "__main__.py").write_text(start)

    def pointed(self, configuration: Configuration) -> Configuration:
        """The same configuration, with its plug-ins loaded from the copies."""
        copies = {file: str(self._copy_of(file)) for file in self._own_files(configuration)}
        sources = {}
        for kind, source in configuration.sources.items():
            where, _, name = source.rpartition(":")
            copy = where.endswith(".py") and copies.get(os.path.realpath(where))
            sources[kind] = f"{copy}:{name}" if copy else source
        files = {copies.get(file, file): digest for file, digest in configuration.files.items()}
        return replace(configuration, sources=sources, files=files)

    def _own_files(self, configuration: Configuration) -> dict[str, str]:
        """Installed packages stay where they are; a run refuses to start if their source has changed."""
        return {
            file: digest
            for file, digest in configuration.files.items()
            if not is_installed(Path(file)) and not Path(file).is_relative_to(self.path)
        }

    def _copy_of(self, original: Path | str) -> Path:
        return self.path / "plugins" / Path(original).relative_to("/")


def _import_roots(file: Path, configuration: Configuration) -> list[Path]:
    """Returns the folders from which `file` can be imported, as a script's neighbour or as part of a package.

    The folder of a `file.py:Name` is left out: loading it adds that, and other runs must not see it.
    """
    if not is_code(file):
        return []
    outside = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    searched = {Path(folder).resolve() for folder in sys.path}
    places = [source.rpartition(":")[0] for source in configuration.sources.values()]
    is_beside = any(
        place.endswith(".py") and outside.is_relative_to(Path(place).resolve().parent) for place in places
    )
    return [*[outside] * (not is_beside), *(folder for folder in file.parents if folder in searched)]
