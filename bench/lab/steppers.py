"""An optimizer over the rows of x: all at once if it has a functional form, and otherwise one by one."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

import optimizers
from bench.errors import InputError
from bench.lab.experiment import Experiment
from bench.norms import clip_factor
from bench.schedules import Scheduled
from bench.seeding import seed_globals
from bench.training.checkpoint import restore
from bench.training.optimizer_failure import optimizer_failure
from bench.training.optimizer_memory import state_bytes
from datamodules.streams import stream
from optimizers.closures import closure_of
from optimizers.modes import has_modes, set_mode
from optimizers.rule import Rule
from optimizers.seeds import BatchedRule
from optimizers.state import RunState
from optimizers.stepping import (
    declares_graph,
    explaining_missing_graph,
    step_with_closure,
    steps_in_place,
)


class BatchedStepper:
    """Steps all seeds at once, by a rule's functional form."""

    repeats = 0  # a rule asks for no further gradient

    def __init__(self, rule: BatchedRule, x: Tensor) -> None:
        self._rule, self._x, self._state = rule, x, rule.init(x)
        self.lr: float | None = rule.rule.lr
        self._lr = x.new_tensor(self.lr)
        self.causes: dict[int, str] = {}  # stays empty: an exception here is that of no one seed

    @property
    def rule(self) -> Rule:
        """The rule, with the present step size."""
        return dataclasses.replace(self._rule.rule, lr=self.lr or 0.0)

    def begin(self, t: int, factor: float) -> None:
        """Sets the step size outside the step, where Python's numbers would be compiled in."""
        if self.lr != (lr := self._rule.rule.lr * factor):
            self.lr, self._lr = lr, self._x.new_tensor(lr)

    def step(self, g: Tensor, sample: Tensor, alive: Tensor) -> None:
        if not self._rule.rule.elementwise:  # a factorization would fail for all seeds on the NaN of one
            g = g.where(alive[:, None], 0)
        self._rule.step(self._x, g, self._state, self._lr)

    def scored(self) -> Tensor:
        return self._x

    def state_bytes(self) -> int:
        """Returns the size of one seed's state. As in a rule's own optimizer, its step count is no part."""
        return sum(value[0].nbytes for key, value in self._state.items() if key != "t")

    def state_dict(self) -> dict[str, Any]:
        return self._state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for key, value in self._state.items():
            value.copy_(state[key])


class SeedBySeedStepper:
    """A `torch.optim.Optimizer` for each seed. Noise and measurements are still those of the batch."""

    def __init__(self, experiment: Experiment, seeds: range, x: Tensor) -> None:
        self._experiment, self._seeds, self._x, self._t = experiment, seeds, x, 0
        self._points: list[Tensor] = [nn.Parameter(row.clone()) for row in x]
        self.repeats = x.new_zeros(len(x), dtype=torch.int64)  # gradients that each seed's closures took
        self.causes: dict[int, str] = {}  # of each seed whose optimizer raised
        self._optimizers: list[Optimizer] = []
        self._states: list[RunState] = []
        for seed, point in zip(seeds, self._points, strict=True):
            seed_globals(stream(seed, "optimizer", 0), point.device)
            model = nn.ParameterDict({"x": point})
            optimizer = optimizers.create(experiment.optimizer, model, **experiment.hyper)
            self._optimizers.append(optimizer)
            self._states.append(RunState(optimizer, model))
            set_mode(optimizer, training=True)
        self._keeps_graph = experiment.needs_graph or declares_graph(self._optimizers[0])
        self._with_closure = [
            None if steps_in_place(each) else step_with_closure(each) for each in self._optimizers
        ]
        self._scheduled = [
            Scheduled(each, experiment.lr_factor, experiment.steps) for each in self._optimizers
        ]

    @property
    def optimizers(self) -> list[Optimizer]:
        return self._optimizers

    @property
    def lr(self) -> float | None:
        lr = self._optimizers[0].param_groups[0].get("lr")
        return None if lr is None else float(lr)

    def begin(self, t: int, factor: float) -> None:
        self._t = t
        for scheduled in self._scheduled:
            scheduled.set(t - 1)

    def step(self, g: Tensor, sample: Tensor, alive: Tensor) -> None:
        losses = self._experiment.problem.sampled_value(self._x, sample)
        for row in alive.nonzero()[:, 0].tolist():
            point = self._points[row]
            self._set_gradient(row, sample, g[row])
            seed_globals(stream(self._seeds[row], "optimizer", self._t), g.device)
            try:
                self._update(row, sample, losses[row])
            except Exception as error:
                self._record_failure(row, error, exits=[self._evaluate_again])
                alive[row] = False
            if self._keeps_graph:
                point.grad = None  # its graph refers back to the point
            self._experiment.problem.project(point.detach())
        self._x.copy_(torch.stack(self._points).detach())

    @explaining_missing_graph(InputError)
    def _update(self, row: int, sample: Tensor, loss: Tensor) -> None:
        if step := self._with_closure[row]:
            step(closure_of(self._optimizers[row], loss.clone(), lambda: self._evaluate_again(row, sample)))
        else:
            self._optimizers[row].step()

    def _record_failure(self, row: int, error: Exception, exits: list[Callable[..., Any]]) -> None:
        """Keeps the cause if a seed's optimizer raised `error`, and otherwise raises it again."""
        cause = optimizer_failure(error, self._t, [self._update, set_mode], exits)
        if not cause:
            raise error
        self.causes.setdefault(self._seeds[row], cause)

    def _set_gradient(self, row: int, sample: Tensor, g: Tensor) -> None:
        """Puts a copy of `g` in `.grad`. If it keeps a graph, its derivative is the Hessian of f(x; ξ)."""
        point = self._points[row]
        if not self._keeps_graph:
            point.grad = g.clone()
            return
        with torch.enable_grad():
            loss = self._experiment.problem.sampled_value(point[None], sample[row : row + 1]).sum()
            # The added zero gives a linear f's gradient a graph too.
            (traced,) = torch.autograd.grad(loss + (0 * point * point).sum(), point, create_graph=True)
            point.grad = g + (traced - traced.detach())

    def _evaluate_again(self, row: int, sample: Tensor) -> Tensor:
        """Takes the gradient for this step's sample, wherever the optimizer has moved the point."""
        problem, clip = self._experiment.problem, self._experiment.clip
        self.repeats[row] += 1
        x, own = self._points[row].detach()[None], sample[row : row + 1]
        there = problem.sampled_gradient(x, own, problem.gradient(x))[0]
        factor = clip_factor(there.square().sum(), clip) if clip else 1
        self._set_gradient(row, sample, there * factor)
        return problem.sampled_value(x, own)[0]

    def scored(self) -> Tensor:
        """Returns the points to score, which for a schedule-free method are not those that it trains at."""
        if not has_modes(self._optimizers[0]):
            return self._x
        points = self._x.clone()
        for row, optimizer in enumerate(self._optimizers):
            try:
                with optimizers.evaluating(optimizer):
                    points[row] = self._points[row].detach()
            except Exception as error:
                self._record_failure(row, error, exits=[])
                points[row] = math.nan
        self._experiment.problem.project(points)
        return points

    def state_bytes(self) -> int:
        """Returns the size of the largest state of any seed."""
        models = (nn.ParameterDict({"x": point}) for point in self._points)
        return max(map(state_bytes, self._optimizers, models))

    def state_dict(self) -> dict[str, Any]:
        saved = [state.save() for state in self._states]
        return {"optimizers": saved, "repeats": self.repeats, "causes": self.causes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.repeats.copy_(state["repeats"])
        self.causes = state.get("causes", {})
        for row, saved in enumerate(state["optimizers"]):
            self._points[row].detach().copy_(self._x[row])
            restore(self._states[row], saved)
