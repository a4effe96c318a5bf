"""What a task brings: a model, data and a loss."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.utils.data import Dataset

from bench.config.catalog import find_task
from bench.config.run_config import RunConfig
from bench.errors import InputError
from bench.metrics import USUAL_SCORES, Metric, Metrics, by_name, on_both_splits
from bench.plugins.signatures import declared_settings
from bench.seeding import forked_globals, seed_globals
from bench.tasks.whole_split import metric_behind
from datamodules.datasets import DatasetData
from datamodules.sources import identify
from datamodules.stepped import SteppedData
from datamodules.streams import stream
from optimizers.torch_private import BatchNorm

Carry = tuple[Tensor, ...]  # state that one batch hands to the next, with a row for each row of the batch


class Loss(NamedTuple):
    objective: Tensor  # what is differentiated
    reported: Tensor  # the training loss: the objective without its penalties
    carry: Carry = ()


class Task(nn.Module):
    """Subclass this, build the model in `__init__`, and define `datasets` and `loss`.

    The arguments of `__init__` are the task's settings, as in `task.width=32`. If the loss is not a mean
    over a batch's rows, define `weight(self, batch)` to return what it is a mean over, such as the number
    of real tokens. This class has no such method, so that a parameter can still be named `weight`.

    If ∇f has a closed form, define `true_gradient(self)` to return it at the present weights: a tensor for
    each parameter, as a list in their order or by name. The gradient norm is then exact.

    Define `diagnostics(self)` to return `{name: number}` for the history. Whatever it changes is put back.
    """

    recipe: ClassVar[dict[str, Any]] = {"steps": 1000, "batch_size": 64}  # its defaults for a run
    objective: ClassVar[str] = "val_loss"  # or val_accuracy: what picks the best weights and settings
    # Scores of its own, each "min" or "max": the good direction. A default would hide a layer of that name.
    metrics: ClassVar[dict[str, str]]
    batch_norm: ClassVar[bool] = False  # whether the loss couples a batch's examples; BatchNorm is detected
    # Roles by patterns of parameters' names, as {"decoder.weight": "head"}. A forward pass tells the others.
    weight_roles: ClassVar[dict[str, str]] = {}
    lower_bound: ClassVar[float | None] = None  # of the loss, as 0 is of a cross-entropy: for `initial_gap`

    def datasets(self, folder: Path | None) -> tuple[Dataset[Any], Dataset[Any], Dataset[Any]]:
        """Returns the training, validation and test sets. `folder` is the run's `data=`."""
        raise NotImplementedError(f"{type(self).__name__} needs a method datasets(self, folder)")

    def build_from_data(self, train: Dataset[Any]) -> None:
        """Builds what depends on the data. It follows `datasets`, with the random numbers of the seed."""

    def loss(self, batch: Any) -> Tensor:
        """Returns the mean loss over a batch."""
        raise NotImplementedError(f"{type(self).__name__} needs a method loss(self, batch)")

    def scores(self, batch: Any) -> dict[str, Any]:
        """Returns means over a validation or test batch: `loss`, and `accuracy` or any of `metrics`.

        For a score of the whole split, such as F1, update a `torchmetrics` object that the task holds, and
        return the object.
        """
        return {"loss": self.loss(batch)}

    # Tasks that carry state or make their own batches override the rest.

    # A promise that `training_loss` always launches the same kernels on a batch of one form, which is a
    # named tuple, and that no buffer enters its result. It can then be a CUDA graph. It is not inherited.
    traceable: ClassVar[bool] = False
    # A promise that each operation of the loss has a deterministic kernel on a GPU. It is not inherited.
    repeatable: ClassVar[bool] = False

    @classmethod
    def create(cls, config: RunConfig, folder: Path | None, seed: int) -> tuple[Self, SteppedData[Any]]:
        """Returns the task, initialized from the global generators, and its data, ready to use."""
        if folder:  # before the task can write to it
            config.check_data(identify("any", folder))
        task = cls(**config.task.settings)
        train, val, test = _fixed_datasets(task, folder)
        data = ready(DatasetData(train, val, test, config.batch_size, seed))
        task.build_from_data(train)
        if any(map(is_lazy, [*task.parameters(), *task.buffers()])):  # they take their shapes from a batch
            with torch.no_grad(), in_evaluation_mode(task):
                task.training_loss(data.batch(0, slice(None)), (), torch.default_generator)
        return task, data

    def use_kernels(self, accelerator: str) -> list[str]:
        """Turns on the special kernels that the task has for this device, and returns their names."""
        return []

    def compilable_parts(self) -> list[nn.Module]:
        """Returns the layers that gain from `torch.compile`."""
        return []

    def training_loss(self, batch: Any, carry: Carry, shared: torch.Generator) -> Loss:
        """Returns a batch's loss. `shared` draws alike on all parts and ranks, for masks on weights."""
        loss = self.loss(batch)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise InputError(
                f"{type(self).__name__}.loss must return the batch's mean, as a tensor of one number."
            )
        loss = loss.reshape(())
        return Loss(loss, loss.detach())

    def score_sums(self, batch: Any, carry: Carry) -> tuple[dict[str, Any], Carry]:
        """Returns sums over the batch, among them its `count`: the rows, or the task's `weight`.

        A `torchmetrics` object stands for itself.
        """
        count = torch.tensor(weight_of(self, batch), dtype=torch.float64)
        if not count:  # a mean over nothing is NaN
            return {"count": count}, ()
        sums: dict[str, Any] = {"count": count}
        for name, mean in self.scores(batch).items():
            metric = metric_behind(mean)
            sums[name] = torch.as_tensor(mean).double() * count if metric is None else metric
        return sums, ()

    def final_scores(self, means: dict[str, float]) -> dict[str, float]:
        """Returns the scores of a whole split, given the means over its examples."""
        return means

    @classmethod
    def declared_scores(cls) -> Metrics:
        """Returns the usual scores and the task's own, as metrics on both splits."""
        declared = found if isinstance(found := getattr(cls, "metrics", None), dict) else {}
        # A torchmetrics object says that it equals anything.
        for name in (name for name, direction in declared.items() if str(direction) not in ("min", "max")):
            raise InputError(f"{cls.__name__}.metrics must say which way '{name}' is better: min or max.")
        own = (Metric(name, name, larger_is_worse=way == "min") for name, way in declared.items())
        return USUAL_SCORES | by_name(metric for score in own for metric in on_both_splits(score))

    @classmethod
    def describe(cls) -> dict[str, Any]:
        """Returns what a planner needs to know of a plug-in task: the fields of its `TaskSpec`."""
        if cls.objective not in (
            known := [name for name in cls.declared_scores() if name.startswith("val_")]
        ):
            raise InputError(
                f"{cls.__name__} has objective = {cls.objective!r}. Use one of {', '.join(known)}."
            )
        arguments = declared_settings(cls)
        length = {} if {"steps", "epochs"} & cls.recipe.keys() else {"steps": Task.recipe["steps"]}
        recipe = {"batch_size": Task.recipe["batch_size"]} | length | cls.recipe
        decays = {key: recipe.pop(key) for key in ("weight_decay", "decoupled_weight_decay") if key in recipe}
        for key, value in decays.items():
            if type(value) not in (int, float) or not 0 <= value < float("inf"):
                raise InputError(f"{cls.__name__}.recipe has {key} = {value!r}. Give a number from 0 up.")
        return {key: float(value) for key, value in decays.items()} | {
            "family": "custom",
            "dataset": "any",
            **arguments,
            "recipe": recipe,
            "objective": cls.objective,
            "batch_norm": cls.batch_norm or (not arguments["required"] and has_batch_norm(cls())),
        }


def _fixed_datasets(task: Task, folder: Path | None) -> tuple[Dataset[Any], Dataset[Any], Dataset[Any]]:
    """Returns the data sets, which are the same for every seed. Refuses weights that would be so too."""
    before = {x: x.detach().clone() for x in task.parameters() if not is_lazy(x)}
    with forked_globals(torch.device("cpu")):
        seed_globals(stream(0, "data sets"), torch.device("cpu"))
        start = torch.get_rng_state()
        datasets = task.datasets(folder)
        has_drawn = not torch.equal(start, torch.get_rng_state())
    for name, x in task.named_parameters():
        if is_lazy(x) or not x.requires_grad or not x.numel() or (x == x.flatten()[0]).all():
            continue
        # A bias may well be set from the data's statistics, and any weight from a file.
        if x not in before or (has_drawn and x.dim() > 1 and not torch.equal(x, before[x])):
            raise InputError(
                f"{type(task).__name__}.datasets sets the weights '{name}', so every seed would start from "
                "the same ones. Build the model in __init__ or, if it depends on the data, in "
                "build_from_data(self, train), which is called after datasets."
            )
    return datasets


def has_weight(task: Task) -> bool:
    """Returns whether the task defines the method `weight`."""
    return callable(getattr(type(task), "weight", None))


def weight_of(task: Task, batch: Any) -> float:
    """Returns what the batch's mean loss is a mean over: the task's `weight`, or else its rows."""
    if not has_weight(task):
        return _length(batch)
    weight = task.weight(batch)  # type: ignore[operator]
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        if 0 <= (number := float(weight)) < math.inf:
            return number
    raise InputError(
        f"{type(task).__name__}.weight must return one number, 0 or more, such as the batch's real tokens."
    )


@contextlib.contextmanager
def in_evaluation_mode(task: nn.Module) -> Iterator[None]:
    """Calls `eval()`, and afterwards gives each layer its own mode back, as `train()` would not."""
    modes = {part: part.training for part in task.modules()}
    task.eval()
    yield
    for part, mode in modes.items():
        part.training = mode


def dataset_of(config: RunConfig) -> Any:
    """Returns the data set that a built-in task's YAML file names."""
    return find_task(config.task.name).dataset


def ready(data: SteppedData[Any]) -> SteppedData[Any]:
    data.prepare_data()
    data.setup("fit")
    return data


def has_batch_norm(model: nn.Module) -> bool:
    return any(isinstance(part, BatchNorm) for part in model.modules())


def _length(batch: Any) -> int:
    if isinstance(batch, Tensor):
        return len(batch)
    first = next(iter(batch.values() if isinstance(batch, dict) else batch))
    return len(batch) if isinstance(first, str) else _length(first)
