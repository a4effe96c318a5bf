"""The engine of neural tasks: one Lightning `Trainer`, on one rank or many."""

import contextlib
import os
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

import optimizers
from bench.config.identity import Run
from bench.errors import InputError, WorkError
from bench.lightning_private import switch_off_signal_handling
from bench.measures.measurements import chosen_measurements, declared_metrics
from bench.metrics import Metric, by_name
from bench.plugins.tracebacks import explain
from bench.probes.draws import trainable
from bench.probes.generators import own_generators
from bench.results.folder import TRIAL_SEEDS
from bench.seeding import seed_globals
from bench.tasks.task import has_batch_norm
from bench.training.collectives import Ranks
from bench.training.module import TrainingModule
from bench.training.optimizer_failure import may_be_a_result
from bench.training.optimizer_hooks import OptimizerHooks
from bench.training.parts import RunParts
from bench.training.plan import plan_neural_step
from bench.training.session import Outcome, PreparedRun, Session
from bench.training.step_loop import StepLoop
from bench.training.task_checks import check_splitting
from bench.training.weight_roles import RoleFinder, apply_scales
from datamodules.streams import stream
from optimizers.loading import load_object

SKIPPED_STEPS = Metric("skipped_steps", "steps skipped by loss scaling", ".0f")


def prepare(run: Run, ranks: Ranks) -> PreparedRun:
    """Builds the task, its data and the optimizer, and plans the step."""
    config, sources = run.config, run.configuration.sources
    on_gpu = run.placement.accelerator == "cuda"
    device = torch.device(f"cuda:{torch.cuda.current_device()}" if on_gpu else "cpu")
    if on_gpu:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]

    task_class = load_object(sources["task"])
    seed_globals(stream(run.seed, "initial weights"), device)
    task, data = task_class.create(config, run.placement.data, run.seed)
    generators = own_generators(task, data)  # before an optimizer's hooks lead from the task to its own
    if source := getattr(data, "source", None):
        config.check_data(source)
    if has_batch_norm(task) and not config.device_batch and ranks.size * config.accumulate > 1:
        raise InputError(
            "With these settings the task has BatchNorm. Declare batch_norm = True in its class."
        )
    warnings = check_splitting(task.to(device), data.to(device), generators, ranks, config.accumulate)
    hooks = OptimizerHooks(task)
    roles = RoleFinder(task, data, generators, hooks, ranks.size * config.accumulate)
    with hooks.noting():
        optimizer = optimizers.create(sources["optimizer"], task.to(device), **config.optimizer.passed())
    doubts = apply_scales(run, task, optimizer)

    kinds = chosen_measurements(run.configuration)
    steps = config.steps or config.epochs * data.steps_per_epoch
    plan = plan_neural_step(run, task, optimizer, kinds, steps)
    parts = RunParts(
        config, task, data.to(device), optimizer, hooks, kinds, plan, steps, ranks, device, generators
    )
    declared = declared_metrics(kinds, task.declared_scores()) | by_name([SKIPPED_STEPS])
    return PreparedRun(lambda session: _train(parts, session), plan, declared, warnings + doubts, roles.names)


def _train(parts: RunParts, session: Session) -> Outcome:
    module = TrainingModule(parts, session.clock)
    loop = StepLoop(module, session)
    try:
        _trainer(parts, loop).fit(module)
    except Exception as error:
        # As a crash, such a seed would be missing from the quantiles, where it belongs as the worst.
        cause = module.failure_of_optimizer(error)
        if not cause and session.run.seed in TRIAL_SEEDS and module.steps_taken and may_be_a_result(error):
            # A task need not survive a search's wild step sizes, and a crash would hold the search up.
            cause = f"the trial raised an exception after step {module.steps_taken}: {explain(error)}"
        causes = [session.share_failure(cause, error)]
        if not isinstance(error, InputError | WorkError) and _has_diverged(parts):  # a task may raise on NaN
            causes.append(f"the weights or their gradient were not finite at step {module.steps_taken + 1}")
        if not any(causes):
            raise
        return Outcome("diverged", details={"cause": "; ".join(filter(None, causes))})
    finally:
        module.graphs.close()
    return loop.outcome


def _has_diverged(parts: RunParts) -> bool:
    """Whether a weight or a gradient is not finite. Under loss scaling, a gradient may well not be."""
    trained = trainable(parts.task.parameters())
    gradients = [x.grad for x in trained if x.grad is not None and parts.config.precision != "fp16"]
    return not all(tensor.to_dense().isfinite().all() for tensor in trained + gradients)


def _trainer(parts: RunParts, loop: StepLoop) -> Trainer:
    ranks, device, precision = parts.ranks, parts.device, parts.config.precision
    plugins: list[Any] = [_StartedRanks(ranks)]
    if precision != "32":  # as a plug-in, since Lightning would turn fp16 on a CPU into bf16
        scaler = torch.amp.GradScaler(device.type) if precision == "fp16" else None
        plugins.append(_ForwardPassPrecision("16-mixed" if scaler else "bf16-mixed", device.type, scaler))
    # find_unused_parameters also stops DDP from regrouping its buckets after the first step, which would
    # change the order of sums, and so the bits, of the first step after each resume.
    ddp = DDPStrategy(parallel_devices=[device] * ranks.local_size, find_unused_parameters=True)
    trainer = Trainer(
        accelerator=device.type,
        strategy=ddp if ranks.size > 1 else "auto",
        devices="auto" if ranks.size > 1 else [device.index] if device.type == "cuda" else 1,
        num_nodes=ranks.size // ranks.local_size,
        plugins=plugins,
        callbacks=[loop],
        deterministic="warn" if device.type == "cuda" else None,
        default_root_dir=loop.session.folder.path,
        max_epochs=1,
        use_distributed_sampler=False,
        barebones=True,
    )
    switch_off_signal_handling(trainer)
    return trainer


class _ForwardPassPrecision(MixedPrecision):
    """Leaves autocast to the forward pass. Lightning would apply it to the optimizer's step too."""

    def train_step_context(self) -> Any:
        return contextlib.nullcontext()


class _StartedRanks(LightningEnvironment):
    """Tells Lightning that the ranks exist already, so that it starts no process and ignores Slurm."""

    def __init__(self, ranks: Ranks) -> None:
        super().__init__()
        self._ranks = ranks

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self._ranks.local_rank

    def node_rank(self) -> int:
        return self._ranks.rank // self._ranks.local_size

    def set_global_rank(self, rank: int) -> None:
        super().set_global_rank(self._ranks.rank)  # srun need not number ranks node by node

    def teardown(self) -> None:
        """Does nothing. Lightning's own removes WORLD_SIZE, which a later run would miss."""
