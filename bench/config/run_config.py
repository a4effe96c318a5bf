"""`RunConfig`: all that can change a run's result, but for its seed. The summary stores it as `config`."""

from dataclasses import dataclass, field
from typing import Any

from bench.config.settings import SCALE_KINDS, Measuring, Training
from bench.errors import InputError
from datamodules.sources import Source

# Any other setting is stored, and hashed, only where it is not at its default. So a new one changes no id.
ALWAYS_STORED: dict[str, Any] = {
    **dict.fromkeys(("steps", "epochs", "batch_size", "accumulate", "clip", "precision", "iterate"), True),
    **dict.fromkeys(("evaluations", "growth", "device_batch", "fingerprint", "versions"), True),
    "probes": {"strata", "draws"},
}


@dataclass(frozen=True, slots=True)
class Choice:
    """A task, optimizer or schedule, with a value for each of its settings."""

    name: str
    settings: dict[str, Any]
    unstored: tuple[str, ...] = ()  # those of its optional settings that are at their defaults
    unchanged: tuple[str, ...] = ()  # those that are left to an optimizer's own constructor

    def passed(self) -> dict[str, Any]:
        """Returns the settings to construct it with."""
        return {key: value for key, value in self.settings.items() if key not in self.unchanged}

    def stored(self) -> dict[str, Any]:
        return {"name": self.name} | {
            key: self.settings[key] for key in self.settings if key not in self.unstored
        }


@dataclass(frozen=True, slots=True)
class Versions:
    """A plug-in's version is the hash of its code, and of its packages' versions."""

    task: int | str
    optimizer: int | str
    measures: int = 1  # goes up when a built-in measurement's estimator changes
    packages: dict[str, str] = field(default_factory=dict)  # of the task and optimizer; stored if any


class RunConfig(Measuring, Training):
    task: Choice
    optimizer: Choice
    schedule: Choice
    device_batch: int | None  # with BatchNorm, the examples that one device sees at once
    fingerprint: str | None  # of the data
    versions: Versions

    def stored(self) -> dict[str, Any]:
        """Returns the form that is hashed, and written to the run's summary."""
        choices = {"task": self.task, "optimizer": self.optimizer, "schedule": self.schedule}
        always = self.model_dump(include=ALWAYS_STORED)
        if not self.versions.packages:
            del always["versions"]["packages"]
        changed = self.model_dump(
            mode="json", exclude_defaults=True, exclude={*choices, *SCALE_KINDS, "versions"}
        )
        probes = always["probes"] | changed.pop("probes", {})
        return (
            {kind: choice.stored() for kind, choice in choices.items()}
            | always
            | changed
            | self.changed_scales()
            | {"probes": probes}
        )

    def check_data(self, source: Source) -> None:
        """Refuses data other than what the id names."""
        if source.fingerprint != self.fingerprint:
            raise InputError(
                f"{source.folder} has changed since this run was planned. Run the command again."
            )
