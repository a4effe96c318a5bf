"""Checkpoints: written whole or not at all, and read as plain data, so that loading one runs no code."""

import io
import pickle
import warnings
from typing import Any

import torch

from bench.errors import InputError
from bench.results.files import replacing
from bench.results.folder import FORMAT, RunFolder
from bench.results.migrations import upgrade_checkpoint
from bench.training.collectives import Ranks
from optimizers.errors import OptimizerError
from optimizers.state import RunState, checksum_of, read_plain


def save(folder: RunFolder, state: dict[str, Any]) -> None:
    with replacing(folder.checkpoint) as file:
        torch.save({"format": FORMAT, "id": folder.path.name, **state}, file)


def load(folder: RunFolder) -> dict[str, Any] | None:
    path = folder.checkpoint
    if not path.exists():
        return None
    try:
        state = read_plain(path)
    except pickle.UnpicklingError:
        problem = "holds more than tensors and plain values, and loading it could run code"
    except (RuntimeError, EOFError, OSError, LookupError, ValueError):
        problem = "is damaged"
    else:
        if (
            isinstance(state, dict)
            and state.get("format") in (1, FORMAT)
            and state.get("id") == folder.path.name
        ):
            return upgrade_checkpoint(state)
        problem = "belongs to another run or version"
    raise InputError(f"{path} {problem}. Delete it to start this run afresh.")


def state_of_ranks(state: RunState, ranks: Ranks) -> dict[str, Any]:
    """Returns this rank's state, with that of every rank if they differ. All ranks call this."""
    saved = state.save()
    if ranks.size == 1 or len(set(ranks.gather(checksum_of(saved)))) == 1:
        return saved
    torch.save(saved["variables"], file := io.BytesIO())
    return saved | {
        "ranks": [
            torch.frombuffer(each, dtype=torch.uint8) for each in ranks.gather(bytearray(file.getvalue()))
        ]
    }


def state_of_this_rank(saved: dict[str, Any], ranks: Ranks) -> dict[str, Any]:
    """Returns this rank's part of what `state_of_ranks` returned."""
    if len(each := saved.pop("ranks", ())) == ranks.size:
        return saved | {"variables": read_plain(io.BytesIO(each[ranks.rank].numpy().data))}
    if each:
        warnings.warn(
            f"The {len(each)} ranks' variables differed. All now have those of rank 0.", stacklevel=1
        )
    return saved


def restore(state: RunState, saved: dict[str, Any]) -> None:
    """Loads what the optimizer and the task had changed, or refuses to go on from a wrong state."""
    try:
        state.load(saved)
    except OptimizerError as error:
        raise InputError(f"{error} Delete checkpoint.pt to start this one afresh.") from None
