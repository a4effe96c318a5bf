"""How the user's diagnostics are named in a history.

While a run goes on, a prefix keeps their keys apart from all others. The folder gets the bare names.
"""

from collections.abc import Container, Iterable, Mapping
from typing import Any

PREFIX = "diagnostics/"
BAND = {"_q10": 0.9, "_q90": 0.1}  # each suffix of a key in the history of a batch of seeds, with its δ
# Besides the metrics that a run declares, these names are ours.
OF_THE_HISTORY = (
    *("step", "lr", "growth", "sq_grad_norm", "sq_minibatch_grad_norm", "noise_variance", "probe_chance"),
    *("smoothness", "smoothness_grad_norm", "sharpness"),
)
OF_THE_EXPORT = ("id", "group", "task", "optimizer", "seed", "batch_seeds")
OF_WANDB = ("status", "steps", "peak_memory", "estimator", "adabench_digest")
OF_WANDBS_CLIENT = ("_step", "_runtime", "_timestamp", "_wandb")

Row = dict[str, Any]


def is_reserved(name: str, declared: Container[str]) -> bool:
    """Returns whether a diagnostic of this name could be taken for something else."""
    is_listed = name in declared or name in (*OF_THE_HISTORY, *OF_THE_EXPORT, *OF_WANDB, *OF_WANDBS_CLIENT)
    return is_listed or name.endswith(tuple(BAND)) or name.startswith((PREFIX, "timing/"))


def diagnostic_names(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """Returns the diagnostics in rows that still have the prefix."""
    keys = dict.fromkeys(key for row in rows for key in row if key.startswith(PREFIX))
    return [key.removeprefix(PREFIX) for key in keys if not key.endswith(tuple(BAND))]


def stored_names(history: list[Row]) -> dict[str, str]:
    """Returns each diagnostic's key in the folder: its name, unless a measurement has written to that."""
    keys = {key for row in history for key in row}
    return {name: PREFIX + name if name in keys else name for name in diagnostic_names(history)}


def as_stored(history: list[Row]) -> list[Row]:
    """Returns the history with the diagnostics under their `stored_names`."""
    keys = {
        PREFIX + name + end: key + end for name, key in stored_names(history).items() for end in ("", *BAND)
    }
    return [{keys.get(key, key): value for key, value in row.items()} for row in history] if keys else history
