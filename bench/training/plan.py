"""`StepPlan`: which fast paths a run's step takes, decided once from what its parts declare."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from torch.optim import Optimizer

from bench.config.identity import Run
from bench.errors import InputError
from bench.measures.measurements import Kinds
from optimizers.compiled import can_compile
from optimizers.diagnostics import has_diagnostics
from optimizers.eager import RuleOptimizer
from optimizers.registry import set_fused
from optimizers.stepping import declares_graph, promises, steps_in_place, weights_of
from optimizers.torch_private import hook_tables

if TYPE_CHECKING:
    from bench.tasks.task import Task

# Weights times steps, from which a compiled rule saves more seconds than compiling it takes.
COMPILING_PAYS = {"cpu": 2e10, "cuda": 1e12}
COMPILING_A_MODEL_PAYS = 1e13  # weights times rows of all batches, on a GPU
GRAPH_DEVICES = ("cuda",)


@dataclass
class StepPlan:
    """The summary stores it as `plan`. With every field at its default, it is the plain step."""

    kernels: list[str] = field(default_factory=list)  # special kernels of the task and the optimizer
    regrouped: bool = False  # a rule steps small tensors as one vector, and large ones in pieces
    compiled: bool = False  # a rule's step goes through `torch.compile`
    graphs: list[str] = field(default_factory=list)  # the parts that are CUDA graphs; one that fails leaves
    stacked: bool = False  # a batch of seeds is stepped as one tensor
    double_backward: bool = False  # the gradient keeps its graph, for an optimizer that differentiates it


def plan_neural_step(run: Run, task: Task, optimizer: Optimizer, kinds: Kinds, steps: int) -> StepPlan:
    """Returns the plan of a neural run, having set its task and its optimizer up for it."""
    if run.configuration.needs_graph or declares_graph(optimizer):
        _check_double_backward(run)
        return StepPlan(double_backward=True)  # no special kernel or CUDA graph has a second derivative
    placement, plan = run.placement, StepPlan()
    is_fused = set_fused(run.configuration.sources["optimizer"], optimizer, placement.fast)
    if placement.fast:
        graphs = _graphs(run, task, optimizer, kinds)
        if _compiles_model(run, task, steps, has_graphs=bool(graphs)):
            for part in task.compilable_parts():
                part.compile(dynamic=False)
            plan.kernels = ["compiled_model"]
        else:
            plan.graphs = graphs
            if placement.accelerator != "cpu" or run.config.precision == "32":  # a CPU's kernels are fp32's
                plan.kernels = task.use_kernels(placement.accelerator)
        plan.kernels += ["fused_optimizer"] * is_fused
    if isinstance(optimizer, RuleOptimizer):
        optimizer.regroups = plan.regrouped = placement.fast and optimizer.rule.elementwise
        optimizer.compiled = plan.compiled = placement.fast and _compiles(run, optimizer, steps)
    return plan


def _check_double_backward(run: Run) -> None:
    """Refuses the settings under which the gradient's graph is not that of the gradient itself."""
    cause = f"{run.config.optimizer.name} differentiates the gradient again"
    if run.placement.devices * run.placement.nodes > 1:
        raise InputError(
            f"{cause}, and a mean over devices has no graph. Use one device, and a batch that fits it."
        )
    if run.config.precision == "fp16":
        raise InputError(f"{cause}, which fp16's loss scale would distort. Use precision=32 or bf16.")


def _compiles(run: Run, optimizer: RuleOptimizer, steps: int) -> bool:
    """Unless asked, ranks do not compile: their weights would part if only some of them had a compiler."""
    placement = run.placement
    pays = sum(x.numel() for x in weights_of(optimizer)) * steps >= COMPILING_PAYS[placement.accelerator]
    by_default = pays and placement.devices == placement.nodes == 1 and promises(optimizer.rule, "traceable")
    is_wanted = by_default if placement.compile is None else placement.compile
    return is_wanted and can_compile(placement.accelerator)


def _compiles_model(run: Run, task: Task, steps: int, has_graphs: bool) -> bool:
    """Whether to compile the task's layers. A CPU does so only if asked: it takes as long as a short run."""
    placement = run.placement
    work = sum(x.numel() for x in task.parameters()) * steps * run.config.batch_size
    pays = placement.accelerator == "cuda" and not has_graphs and work >= COMPILING_A_MODEL_PAYS
    is_wanted = pays if placement.compile is None else placement.compile
    can = bool(task.compilable_parts()) and not hook_tables(task)
    return is_wanted and can and can_compile(placement.accelerator)


def _graphs(run: Run, task: Task, optimizer: Optimizer, kinds: Kinds) -> list[str]:
    """Returns the parts of the step that can be replayed."""
    placement, config = run.placement, run.config
    is_one_pass = placement.devices == placement.nodes == config.accumulate == 1
    # A graph holds the gradient of the unscaled loss, which would underflow in fp16. And it calls no hook,
    # through which an optimizer such as K-FAC watches the layers.
    can_replay = (
        is_one_pass and config.precision != "fp16" and promises(task, "traceable") and not hook_tables(task)
    )
    # A task's diagnostics may read what its loss has noted, and a replay runs none of the loss's Python.
    if placement.accelerator not in GRAPH_DEVICES or not can_replay or has_diagnostics(task):
        return []
    if not steps_in_place(optimizer):  # it gets copies of the gradients, which no graph could follow
        return ["gradient"]
    rule = optimizer.rule if isinstance(optimizer, RuleOptimizer) else None
    can_follow = {
        "clip": config.clip is not None,
        "measure": bool(kinds) and all(vars(kind).get("traceable") for kind in kinds),
        "update": rule is not None and promises(rule, "traceable") and "t" not in rule.inputs,
    }
    return ["gradient", *(part for part, can in can_follow.items() if can)]
