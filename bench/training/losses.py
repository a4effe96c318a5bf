"""The training loss of each step, read from the device in batches, and its means."""

import math
from typing import Any

import torch
from torch import Tensor

MOST_SKIPS = 100  # in a row; by then the loss scale is zero, so the gradient itself is not finite


class LossLog:
    def __init__(self, steps: int, steps_per_epoch: int) -> None:
        self._steps, self._final_steps = steps, max(1, min(steps_per_epoch, steps // 10))
        self.unread: list[tuple[int, Tensor]] = []  # the steps taken after each batch, and its losses
        self.state: dict[str, Any] = {
            "read": 0,  # steps whose loss has been read
            "skips": 0,  # in a row
            "since": 0,  # the step of the curve's last point,
            "loss": 0.0,  # and the sum of the losses since
            "final_loss": 0.0,  # the mean over the last epoch or tenth of the run
        }

    def read(self) -> str | None:
        """Brings the unread losses to the host. Returns the cause, if the run has diverged."""
        unread, self.unread, state = self.unread, [], self.state
        values = torch.stack([losses for _, losses in unread]).tolist() if unread else []
        for (step, _), (objective, loss) in zip(unread, values, strict=True):
            if not math.isfinite(objective):
                return f"the loss was {objective} at step {state['read'] + 1}"
            state["skips"] = state["skips"] + 1 if step == state["read"] else 0
            if state["skips"] >= MOST_SKIPS:
                return f"the gradient was not finite at step {step + 1}, at any loss scale"
            if not state["skips"]:
                state["read"], state["loss"] = step, state["loss"] + loss
                if step > self._steps - self._final_steps:
                    state["final_loss"] += loss / self._final_steps
        return None

    def next_point(self) -> float:
        """Returns the mean of the losses that were read since the last call."""
        mean = self.state["loss"] / (self.state["read"] - self.state["since"])
        self.state |= {"since": self.state["read"], "loss": 0.0}
        return mean
