"""The types and limits of the settings that every run has."""

from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_core import PydanticCustomError

from bench.config.overrides import spell
from bench.errors import InputError, unknown

DEFAULT_DRAWS = 2
PRECISIONS = {"fp32": "32", "32-true": "32", "16": "fp16", "16-mixed": "fp16", "bf16-mixed": "bf16"}

Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Precision = Annotated[
    Literal["auto", "32", "bf16", "fp16"],
    BeforeValidator(lambda value: PRECISIONS.get(str(value).lower(), str(value).lower())),
]
Clip = Annotated[
    Annotated[float, Field(gt=0)] | None,
    BeforeValidator(lambda value: None if value in (0, "none", "None") else value),
]


class Settings(BaseModel):
    """A group of settings that pydantic checks."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Probes(Settings):
    strata: int | None = Field(
        default=None,
        ge=0,
        le=100_000,
        description="the budget, in pairs of probes; 0 for no gradient norm",
    )
    draws: int = Field(default=DEFAULT_DRAWS, ge=2, le=1000, description="minibatches drawn at each probe")
    error: float | None = Field(
        default=None, ge=0.001, lt=1, description="relative standard error wanted of a seed's gradient norm"
    )

    @field_validator("error")
    @classmethod
    def _needs_probes(cls, error: float | None, others: ValidationInfo) -> float | None:
        if error and others.data.get("strata") == 0:
            raise PydanticCustomError(
                "no_probes", "probes.strata=0 turns the probes off. Remove one of the two"
            )
        return error


class LrScale(Settings):
    embedding: float = Field(default=1, gt=0, description="multiple of the step size, for input layers")
    head: float = Field(default=1, gt=0, description="the same for output layers")
    hidden: float = Field(default=1, gt=0, description="the same for the other matrices")
    vector: float = Field(default=1, gt=0, description="the same for gains and biases")


class DecayScale(Settings):
    embedding: float = Field(default=1, ge=0, description="multiple of the weight decay, for input layers")
    head: float = Field(default=1, ge=0, description="the same for output layers")
    hidden: float = Field(default=1, ge=0, description="the same for the other matrices")
    vector: float = Field(default=1, ge=0, description="the same for gains and biases")


SCALE_KINDS = ("lr_scale", "decay_scale")
ROLE_SCALES = tuple(f"{kind}.{role}" for kind in SCALE_KINDS for role in LrScale.model_fields)
SEARCHABLE = ("clip", *ROLE_SCALES)  # by `tune`, besides the optimizer's and the schedule's settings


class Training(Settings):
    """The settings that change the weights. Each task has its own defaults."""

    steps: int | None = Field(default=None, ge=1, le=10**8, description="optimizer steps")
    epochs: int | None = Field(
        default=None, ge=1, le=10**5, description="passes over the data, instead of steps"
    )
    batch_size: int = Field(default=1, ge=1, le=2**24, description="examples in one step, over all devices")
    accumulate: int = Field(
        default=1, ge=1, description="parts that a device splits its share of a batch into"
    )
    independent_batches: bool = Field(
        default=False, description="draw each batch anew, as the theorems assume, instead of in epochs"
    )
    clip: Clip = Field(default=None, description="largest gradient norm; null for no clipping")
    precision: Precision = Field(default="auto", description="auto, 32, bf16 or fp16")
    iterate: Literal["best", "last", "random", "average", "min_grad"] = Field(
        default="best", description="the weights to score: best, last, random, average or min_grad"
    )
    evaluations: int = Field(default=20, ge=1, le=10_000, description="validation passes, evenly spaced")
    lr_scale: LrScale = Field(default_factory=LrScale)
    decay_scale: DecayScale = Field(default_factory=DecayScale)

    def changed_scales(self) -> dict[str, dict[str, float]]:
        """Returns the scales that are not 1, as `{"lr_scale": {"head": 2}}`."""
        changed = {
            kind: {role: scale for role, scale in vars(getattr(self, kind)).items() if scale != 1}
            for kind in SCALE_KINDS
        }
        return {kind: scales for kind, scales in changed.items() if scales}


class Measuring(Settings):
    """The settings that change only what is measured."""

    growth: bool = Field(default=True, description="measure the growth rate s")
    probes: Probes = Field(default_factory=Probes)
    measure: tuple[str, ...] = Field(
        default=(), description="further measurements, as [smoothness,sharpness,noise,file.py:Name]"
    )


class Recipe(Measuring, Training):
    """The settings in a run's id, besides its task, optimizer and schedule."""

    seed: int = Field(
        default=0, ge=0, lt=2**32, description="seed of the weights, the data order and the noise"
    )


class WandbSettings(Settings):
    mode: Literal["auto", "online", "offline", "disabled"] = Field(
        default="auto", description="auto (online only if logged in), online, offline or disabled"
    )
    project: str = Field(default="adabench", pattern=r"^[^/\\#?%:]{1,128}$", description="W&B project")
    entity: Annotated[str | None, BeforeValidator(lambda name: None if name == "null" else name)] = Field(
        default=None, description="W&B user or team"
    )


class Checkpoints(Settings):
    seconds: float = Field(default=600, ge=0, description="time between checkpoints")
    keep: bool = Field(default=False, description="keep the checkpoint of a finished run")


class FolderOptions(Settings):
    results: Folder = Field(default=Path("results"), validate_default=True, description="the results folder")


class Placement(FolderOptions):
    """Where and how a run is carried out. None of it enters the run's id."""

    data: Folder | None = Field(default=None, description="your own folder of text or images")
    accelerator: Literal["auto", "cpu", "cuda"] = Field(default="auto", description="auto, cpu or cuda")
    devices: int = Field(default=1, ge=1, le=256, description="processes on each node, one a GPU")
    nodes: int = Field(default=1, ge=1, le=4096, description="machines")
    threads: int | None = Field(default=None, ge=1, le=4096, description="CPU threads of each process")
    fast: bool = Field(
        default=True, description="false for the plain step: no graph, compiling or special kernel"
    )
    compile: bool | None = Field(
        default=None, description="compile a rule's step and a transformer; by default on long runs"
    )
    checkpoint: Checkpoints = Field(default_factory=Checkpoints)
    wandb: WandbSettings = Field(default_factory=WandbSettings)


Model = TypeVar("Model", bound=Settings)
Record = TypeVar("Record")


@cache
def dotted_keys(model: type[Settings]) -> dict[str, str]:
    """Returns a model's keys, such as `probes.draws`, each with its description."""
    keys: dict[str, str] = {}
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
            keys |= {f"{name}.{key}": text for key, text in dotted_keys(field.annotation).items()}
        else:
            keys[name] = field.description or ""
    return keys


def _field_type(model: Any, key: str) -> Any:
    for name in key.split("."):
        model = model.model_fields[name].annotation
    return model


def build(model: type[Model], overrides: dict[str, Any]) -> Model:
    """Builds a model from dotted overrides, or raises an `InputError` for the first that is wrong."""
    known = dotted_keys(model)
    nested: dict[str, Any] = {}
    for key, value in overrides.items():
        if key not in known:
            raise unknown("setting", key, known)
        # pydantic would take true for 1.
        if isinstance(value, bool) and _field_type(model, key) not in (bool, bool | None):
            raise InputError(f"{spell(key, value)}: this setting is not a switch. Give it a value.")
        group, _, name = key.rpartition(".")
        (nested.setdefault(group, {}) if group else nested)[name] = value
    try:
        return model.model_validate(nested)
    except ValidationError as error:
        first = error.errors()[0]
        given = spell(".".join(map(str, first["loc"])), first["input"])
        raise InputError(f"{given}: {first['msg'].replace('Input', 'the value', 1)}.") from None


_adapter: Any = cache(TypeAdapter)


def to_plain(record: Any) -> Any:
    """Returns a dataclass of settings as JSON values, for another process."""
    return _adapter(type(record)).dump_python(record, mode="json")


def from_plain(kind: type[Record], fields: Any) -> Record:
    return _adapter(kind).validate_python(fields)
