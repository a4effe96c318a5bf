"""The setting that every command on a results folder has."""

from pathlib import Path

from pydantic import Field

from bench.runs.settings import Folder, Settings


class FolderOptions(Settings):
    results: Folder = Field(Path("results"), validate_default=True, description="the results folder")
