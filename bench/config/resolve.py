"""Overrides to a run: defaults filled in, every value checked, before anything starts."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from bench.config.catalog import (
    check_installed,
    check_no_namesakes,
    find_optimizer,
    find_other,
    find_task,
    installed_version,
)
from bench.config.hardware import Hardware, this_machine
from bench.config.identity import Configuration, Run, bare_name
from bench.config.overrides import flatten, spell
from bench.config.process_layout import launched_shape
from bench.config.run_config import RunConfig, Versions
from bench.config.settings import SEARCHABLE, Model, Placement, Recipe, build, dotted_keys
from bench.config.specs import OptimizerSpec, Spec, TaskSpec
from bench.errors import InputError, unknown
from bench.plugins.finding import described
from datamodules.sources import DataError, Source, identify

DEFAULTS = {"task": "ptb_small", "optimizer": "adagrad_norm"}
KINDS = ("task", "optimizer", "schedule")
MOST_SAMPLES = 4096  # in a batch of a problem with known answers
NO_ROLES = "has one vector of weights, and no roles. Remove lr_scale and decay_scale"

_built: dict[tuple[type, str], Any] = {}


def resolve(overrides: dict[str, Any], hardware: Hardware | None = None, *, planning: bool = False) -> Run:
    """Returns the run that `overrides` describe, on this machine unless `hardware` names another.

    With `planning`, the data's fingerprint and what plug-ins say of themselves are taken from earlier
    calls since `forget`, so that a sweep reads them once.
    """
    if not planning:
        forget()
        overrides = launched_shape() | overrides
    task = find_task(overrides.get("task", DEFAULTS["task"]))
    optimizer = find_optimizer(overrides.get("optimizer", DEFAULTS["optimizer"]))
    check_installed(optimizer)
    given = _task_defaults(task, overrides) | overrides
    schedule = find_other("schedule", task.schedule_with(overrides))
    _refuse_unknown(given, [task, optimizer, schedule])

    recipe, placement = _shared(Recipe, given), _shared(Placement, given)
    hardware = hardware or this_machine(planning or bool(launched_shape()))  # a rank forks: no CUDA yet
    accelerator = hardware.accelerator(placement.accelerator)
    if task.has_known_answers:
        _check_synthetic(recipe, placement, task)
    _check_together(recipe, placement)
    if accelerator == "cuda" and placement.devices > hardware.gpus and not launched_shape():
        raise InputError(f"devices={placement.devices}, but a node has {hardware.gpus} GPUs. Ask for fewer.")

    data = _data_source(task, placement.data)
    measures = [find_other("measure", name) for name in recipe.measure]
    own_measures = {f"{bare_name(spec.name)}@{spec.version}": spec for spec in measures}
    specs: dict[str, Spec] = {"task": task, "optimizer": optimizer, **own_measures}
    check_no_namesakes(list(specs.values()))
    packages = {package: version for spec in specs.values() for package, version in spec.packages.items()}
    gains_from_bf16 = accelerator in task.bf16_is_faster_on and hardware.has_bf16(accelerator)
    parts = placement.devices * placement.nodes * recipe.accumulate
    hyperparameters = _below("optimizer", given)
    derived = {
        "task": task.choose(_below("task", given)),
        "optimizer": optimizer.choose(hyperparameters, optimizer.settings_on(task, hyperparameters)),
        "schedule": schedule.choose(_below("schedule", given)),
        "precision": ("bf16" if gains_from_bf16 else "32")
        if recipe.precision == "auto"
        else recipe.precision,
        "measure": sorted(own_measures),
        "device_batch": recipe.batch_size // parts if task.batch_norm else None,
        "fingerprint": data.fingerprint if data else None,
        "versions": Versions(task.version, optimizer.version, packages=packages),
    }
    config = RunConfig.model_validate({key: value for key, value in recipe if key != "seed"} | derived)
    configuration = Configuration(
        config=config,
        placement=_shared(Placement, given | {"accelerator": accelerator}),
        has_known_answers=task.has_known_answers,
        objective=task.objective,
        data=data.label if data else None,
        command=_command(overrides, config),
        sources={role: spec.source for role, spec in specs.items()},
        files={path: content for spec in specs.values() for path, content in spec.files.items()},
        pickled=optimizer.pickled,
        needs_graph=optimizer.needs_graph,
        weight_decay=optimizer.weight_decay(config.optimizer.settings),
    )
    return Run(configuration, recipe.seed)


def varied(
    base: Configuration, changes: dict[str, Any], optimizer: OptimizerSpec, schedule: Spec
) -> Configuration:
    """Returns `base` with other values of its optimizer's, its schedule's and the `SEARCHABLE` settings.

    Unlike `resolve` it reads no plug-in and no data, which may have been edited since `base` was planned.
    """
    config = base.config
    chosen = optimizer.choose(_below("optimizer", changes), config.optimizer.settings)
    present = {"clip": config.clip} | flatten(config.changed_scales())
    recipe = build(Recipe, present | {key: changes[key] for key in SEARCHABLE if key in changes})
    if base.has_known_answers and recipe.changed_scales():
        raise InputError(f"The task {config.task.name} {NO_ROLES}.")
    update = {
        "optimizer": chosen,
        "schedule": schedule.choose(_below("schedule", changes), config.schedule.settings),
        "clip": recipe.clip,
        "lr_scale": recipe.lr_scale,
        "decay_scale": recipe.decay_scale,
    }
    kept = [word for word in base.command if word.partition("=")[0] not in changes]
    return replace(
        base,
        config=config.model_copy(update=update),
        command=[*kept, *(spell(*change) for change in changes.items())],
        weight_decay=optimizer.weight_decay(chosen.settings),
    )


def forget() -> None:
    """Drops what was read of the user's data and plug-ins, which may have been edited since."""
    _built.clear()
    _identify.cache_clear()
    _check_is_folder.cache_clear()
    described.cache_clear()
    installed_version.cache_clear()


def _shared(model: type[Model], given: dict[str, Any]) -> Model:
    """Builds a model from its part of the settings, once for all the configurations that agree in that."""
    keys = dotted_keys(model)
    own = {key: value for key, value in given.items() if key in keys}
    if (key := (model, repr(own))) not in _built:
        _built[key] = build(model, own)
    return _built[key]


def _task_defaults(task: TaskSpec, overrides: dict[str, Any]) -> dict[str, Any]:
    defaults = flatten(task.recipe)
    if overrides.get("steps") is not None or overrides.get("epochs") is not None:
        defaults = {key: value for key, value in defaults.items() if key not in ("steps", "epochs")}
    if overrides.get("schedule", defaults.get("schedule")) != defaults.get("schedule"):
        defaults = {key: value for key, value in defaults.items() if not key.startswith("schedule.")}
    return defaults


def _below(kind: str, given: dict[str, Any]) -> dict[str, Any]:
    return {key.partition(".")[2]: value for key, value in given.items() if key.startswith(f"{kind}.")}


def _refuse_unknown(given: dict[str, Any], specs: list[Spec]) -> None:
    known = {*dotted_keys(Recipe), *dotted_keys(Placement)}
    for key in given:
        if key == "seeds":
            raise InputError("seeds= belongs to `sweep` and `tune`. For one run, write seed=.")
        if key not in known and key.partition(".")[0] not in KINDS:
            own = {f"{spec.kind}.{name}" for spec in specs for name in spec.settings}
            raise unknown("setting", key, known | own | set(KINDS))


def _check_synthetic(recipe: Recipe, placement: Placement, task: TaskSpec) -> None:
    """Refuses what would have no effect on a problem with known answers."""
    refusals = {
        "has no data to pass over. Give steps= instead of epochs=": recipe.epochs is not None,
        "runs its seeds as one batch on one device. Remove devices= and nodes=": (
            placement.devices * placement.nodes > 1
        ),
        NO_ROLES: recipe.changed_scales(),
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


def _check_together(recipe: Recipe, placement: Placement) -> None:
    """Refuses settings that are each valid, but contradict each other."""
    if placement.compile and not placement.fast:
        raise InputError("fast=false turns compiling off. Remove it, or compile=true.")
    if (recipe.steps is None) == (recipe.epochs is None):
        raise InputError("Give either steps= or epochs=, and not both.")
    _check_is_folder(placement.results)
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


@cache
def _check_is_folder(results: Path) -> None:
    upwards = (results, *results.parents)
    nearest_existing = next(filter(os.path.exists, upwards))  # unlike Path.exists, it never raises
    if not nearest_existing.is_dir():
        raise InputError(f"results={results}: {nearest_existing} is a file. Name a folder.")


def _data_source(task: TaskSpec, folder: Path | None) -> Source | None:
    if folder and not task.dataset:
        raise InputError(f"The task {task.name} reads no folder of data. Remove data=.")
    return _identify(task.dataset, folder) if folder or task.dataset not in (None, "any") else None


@cache
def _identify(dataset: Any, folder: Path | None) -> Source:
    try:
        return identify(dataset, folder)
    except DataError as error:
        raise InputError(str(error)) from None


def _command(overrides: dict[str, Any], config: RunConfig) -> list[str]:
    """Returns the overrides that make this configuration again, wherever it runs."""
    kept = {"data", "devices", "nodes"} if config.device_batch else {"data"}
    dropped = {"seed", *dotted_keys(Placement)} - kept
    command = {key: value for key, value in overrides.items() if key not in dropped}
    if config.precision == "bf16":
        command["precision"] = "bf16"
    return [spell(key, value) for key, value in (DEFAULTS | command).items()]
