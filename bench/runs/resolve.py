"""Overrides to a run: defaults filled in, every value checked, before anything starts."""

import importlib.util
import os
from functools import cache
from pathlib import Path
from typing import Any

from bench.errors import InputError, unknown
from bench.runs import plugins
from bench.runs.catalog import Entry, builtin
from bench.runs.hardware import Hardware, this_machine
from bench.runs.identity import Configuration, Run, digest
from bench.runs.overrides import flatten, spell
from bench.runs.settings import Placement, Recipe, build, describe
from bench.runs.world import launched_shape
from datamodules.sources import DataError, Source, identify

DEFAULTS = {"task": "ptb_small", "optimizer": "adagrad_norm"}
KINDS = ("task", "optimizer", "schedule")
MOST_SAMPLES = 4096  # in a batch of a problem with known answers
MEASUREMENT_VERSION = 1  # goes up when the definition of a measurement changes


def resolve(overrides: dict[str, Any], hardware: Hardware | None = None, *, planning: bool = False) -> Run:
    """The run that `overrides` describe, on this machine unless `hardware` names another.

    With `planning`, the data's fingerprint and what plug-ins say of themselves are taken from earlier
    calls since `forget`, so that a sweep reads them once.
    """
    if not planning:
        forget()
        overrides = launched_shape() | overrides
    task = find("task", overrides.get("task", DEFAULTS["task"]))
    optimizer = find("optimizer", overrides.get("optimizer", DEFAULTS["optimizer"]))
    given = _task_defaults(task, overrides) | overrides
    schedule = builtin("schedule", str(given.get("schedule", "constant")))
    entries = {"task": task, "optimizer": optimizer, "schedule": schedule}
    recipe_keys, placement_keys = describe(Recipe), describe(Placement)
    _refuse_unknown(given, {*recipe_keys, *placement_keys}, entries)

    recipe = build(Recipe, {key: given[key] for key in given if key in recipe_keys})
    placement = build(Placement, {key: given[key] for key in given if key in placement_keys})
    hardware = hardware or this_machine(planning)
    accelerator = hardware.accelerator(placement.accelerator)
    if task.facts["family"] == "synthetic":
        _check_synthetic(recipe, placement, task)
    _check_together(recipe, placement, task)
    if optimizer.facts.get("closure") and (recipe.accumulate > 1 or recipe.precision == "fp16"):
        raise InputError(f"{optimizer.name} evaluates the loss itself. Use accumulate=1, and 32 or bf16.")
    if accelerator == "cuda" and placement.devices > hardware.gpus and not launched_shape():
        raise InputError(f"devices={placement.devices}, but a node has {hardware.gpus} GPUs. Ask for fewer.")

    source = _data_source(task, placement.data)
    config = {
        kind: {"name": entry.name} | entry.settle(entry.section("settings", task), _below(kind, given))
        for kind, entry in entries.items()
    }
    config |= recipe.model_dump(exclude={"seed"})
    derived = {
        "device_batch": _device_batch(recipe, placement, task),
        "fingerprint": source.fingerprint if source else None,
        "versions": {
            "task": _version(task),
            "optimizer": _version(optimizer),
            "measures": MEASUREMENT_VERSION,
        },
    }
    if recipe.precision == "auto":
        is_faster = accelerator in task.facts.get("bf16_is_faster_on", []) and hardware.has_bf16(accelerator)
        derived["precision"] = "bf16" if is_faster else "32"
    configuration = Configuration(
        config=config | derived,
        placement=placement.model_copy(update={"accelerator": accelerator}),
        family=task.facts["family"],
        objective=task.facts.get("objective", "val_loss"),
        data=source.label if source else None,
        command=_command(overrides, derived, set(placement_keys)),
        sources={"task": task.source, "optimizer": optimizer.source},
        files=task.files | optimizer.files,
    )
    return Run(configuration, recipe.seed)


def find(kind: str, name: Any) -> Entry:
    """A built-in task or optimizer, or a plug-in."""
    name = str(name)
    if plugins.is_plugin(kind, name):
        return plugins.describe(kind, name)
    entry = builtin(kind, name)
    package = entry.facts.get("requires")
    if package and not importlib.util.find_spec(package):
        raise InputError(f"{name} needs a package that is not installed. Run `pip install {package}`.")
    return entry


def forget() -> None:
    """Drops what was read of the user's data and plug-ins, which may have been edited since."""
    _identify.cache_clear()
    plugins.describe.cache_clear()


def _task_defaults(task: Entry, overrides: dict[str, Any]) -> dict[str, Any]:
    defaults = flatten(task.facts.get("recipe", {}))
    if overrides.get("steps") is not None or overrides.get("epochs") is not None:
        defaults = {key: value for key, value in defaults.items() if key not in ("steps", "epochs")}
    if overrides.get("schedule", defaults.get("schedule")) != defaults.get("schedule"):
        defaults = {key: value for key, value in defaults.items() if not key.startswith("schedule.")}
    return defaults


def _below(kind: str, given: dict[str, Any]) -> dict[str, Any]:
    return {key.partition(".")[2]: value for key, value in given.items() if key.startswith(f"{kind}.")}


def _refuse_unknown(given: dict[str, Any], known: set[str], entries: dict[str, Entry]) -> None:
    for key in given:
        if key == "seeds":
            raise InputError("seeds= belongs to `sweep` and `tune`. For one run, write seed=.")
        if key not in known and key.partition(".")[0] not in KINDS:
            own = {f"{kind}.{name}" for kind in KINDS for name in entries[kind].facts.get("settings", {})}
            raise unknown("setting", key, known | own | set(KINDS))


def _check_synthetic(recipe: Recipe, placement: Placement, task: Entry) -> None:
    """Refuses what would have no effect on a problem with known answers."""
    refusals = {
        "has no data to pass over. Give steps= instead of epochs=": recipe.epochs is not None,
        "runs its seeds as one batch on one device. Remove devices= and nodes=": (
            placement.devices * placement.nodes > 1
        ),
        "needs no accumulation. Remove accumulate=": recipe.accumulate > 1,
        f"runs in float32. Remove precision={recipe.precision}": recipe.precision in ("bf16", "fp16"),
        "has its exact gradient at every step. Remove the probes settings": recipe.probes.model_fields_set,
        f"draws a batch's samples one by one. Use batch_size={MOST_SAMPLES} or less, or less noise": (
            recipe.batch_size > MOST_SAMPLES
        ),
    }
    for refusal, applies in refusals.items():
        if applies:
            raise InputError(f"The task {task.name} {refusal}.")


def _check_together(recipe: Recipe, placement: Placement, task: Entry) -> None:
    if (recipe.steps is None) == (recipe.epochs is None):
        raise InputError("Give either steps= or epochs=, and not both.")
    upwards = (placement.results, *placement.results.parents)
    nearest_existing = next(filter(os.path.exists, upwards))  # unlike Path.exists, it never raises
    if not nearest_existing.is_dir():
        raise InputError(f"results={placement.results}: {nearest_existing} is a file. Name a folder.")
    if recipe.iterate == "min_grad" and recipe.probes.strata == 0:
        raise InputError("iterate=min_grad needs the gradient probes. Remove probes.strata=0.")
    parts = placement.devices * placement.nodes * recipe.accumulate
    if recipe.batch_size % parts:
        below = recipe.batch_size // parts * parts
        sizes = " or ".join(str(size) for size in (below, below + parts) if size)
        raise InputError(
            f"batch_size={recipe.batch_size} cannot be shared evenly by "
            f"{placement.devices * placement.nodes} devices with accumulate={recipe.accumulate}. "
            f"Use batch_size={sizes}."
        )


def _device_batch(recipe: Recipe, placement: Placement, task: Entry) -> int | None:
    """With BatchNorm, the batch that one device sees at once is part of the objective."""
    parts = placement.devices * placement.nodes * recipe.accumulate
    return recipe.batch_size // parts if task.facts.get("batch_norm") else None


def _data_source(task: Entry, folder: Path | None) -> Source | None:
    if "dataset" in task.facts:
        return _identify(task.facts["dataset"], folder)
    if folder and task.files:
        return _identify("any", folder)
    if folder:
        raise InputError(f"The task {task.name} reads no folder of data. Remove data=.")
    return None


@cache
def _identify(dataset: Any, folder: Path | None) -> Source:
    try:
        return identify(dataset, folder)
    except DataError as error:
        raise InputError(str(error)) from None


def _version(entry: Entry) -> int | str:
    return digest(sorted(entry.files.values())) if entry.files else entry.facts["version"]


def _command(overrides: dict[str, Any], derived: dict[str, Any], placement_keys: set[str]) -> list[str]:
    """The overrides that make this configuration again, wherever it runs."""
    kept = {"data", "devices", "nodes"} if derived["device_batch"] else {"data"}
    command = {key: value for key, value in overrides.items() if key in kept or key not in placement_keys}
    command.pop("seed", None)
    if derived.get("precision") == "bf16":
        command["precision"] = "bf16"
    return [spell(key, value) for key, value in (DEFAULTS | command).items()]
