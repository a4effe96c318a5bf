"""What a task brings: a model, data and a loss."""

from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from bench.errors import InputError
from bench.seeding import forked_globals, seed_globals
from datamodules.datasets import DatasetData
from datamodules.stepped import SteppedData
from datamodules.streams import stream

Carry = tuple[Tensor, ...]  # state that one batch hands to the next, with a row for each row of the batch


class Loss(NamedTuple):
    objective: Tensor  # what is differentiated
    reported: Tensor  # the training loss: the objective without its penalties
    carry: Carry = ()


class Task(nn.Module):
    """Subclass this, build the model in `__init__`, and define `datasets` and `loss`.

    The arguments of `__init__` are the task's settings, as in `task.width=32`.
    """

    recipe: ClassVar[dict[str, Any]] = {"steps": 1000, "batch_size": 64}  # its defaults for a run
    objective: ClassVar[str] = "val_loss"  # or val_accuracy: what picks the best weights and settings
    batch_norm: ClassVar[bool] = False  # whether the loss couples a batch's examples; BatchNorm is detected

    def datasets(self, folder: Path | None) -> tuple[Dataset[Any], Dataset[Any], Dataset[Any]]:
        """The training, validation and test sets. `folder` is the run's `data=`."""
        raise NotImplementedError(f"{type(self).__name__} needs a method datasets(self, folder)")

    def loss(self, batch: Any) -> Tensor:
        """The mean loss over a batch."""
        raise NotImplementedError(f"{type(self).__name__} needs a method loss(self, batch)")

    def scores(self, batch: Any) -> dict[str, Tensor]:
        """Means over a validation or test batch: `loss`, and `accuracy` if the task has one."""
        return {"loss": self.loss(batch)}

    # Tasks that carry state or make their own batches override the rest.

    # A promise that `training_loss` always launches the same kernels on a batch of one form, which is a
    # named tuple, and that no buffer enters its result. It holds only for the class that makes it.
    replayable: ClassVar[bool] = False

    @classmethod
    def create(cls, config: dict[str, Any], folder: Path | None, seed: int) -> tuple[Self, SteppedData[Any]]:
        """The task, initialized from the global generators, and its data, ready to use."""
        task = cls(**settings_of(config))
        with forked_globals(torch.device("cpu")):
            seed_globals(stream(0, "data sets"), torch.device("cpu"))  # a split must not move with the seed
            train, val, test = task.datasets(folder)
        return task, ready(DatasetData(train, val, test, config["batch_size"], seed))

    def training_loss(self, batch: Any, carry: Carry, shared: torch.Generator) -> Loss:
        """`shared` draws the same for all parts and ranks of one batch, for masks on the weights."""
        loss = self.loss(batch)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise InputError(
                f"{type(self).__name__}.loss must return the batch's mean, as a tensor of one number."
            )
        loss = loss.reshape(())
        return Loss(loss, loss.detach())

    def score_sums(self, batch: Any, carry: Carry) -> tuple[dict[str, Tensor], Carry]:
        """Sums over the batch, among them its `count` of examples."""
        count = torch.tensor(_length(batch))
        means = self.scores(batch)
        return {"count": count} | {
            name: torch.as_tensor(mean).double() * count for name, mean in means.items()
        }, ()

    def final_scores(self, means: dict[str, float]) -> dict[str, float]:
        return means


def settings_of(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config["task"].items() if key != "name"}


def ready(data: SteppedData[Any]) -> SteppedData[Any]:
    data.prepare_data()
    data.setup("fit")
    return data


def has_batch_norm(model: nn.Module) -> bool:
    return any(isinstance(part, nn.modules.batchnorm._BatchNorm) for part in model.modules())


def _length(batch: Any) -> int:
    if isinstance(batch, Tensor):
        return len(batch)
    first = next(iter(batch.values() if isinstance(batch, dict) else batch))
    return len(batch) if isinstance(first, str) else _length(first)
