"""The engine of neural tasks: one Lightning `Trainer`, on one rank or many."""

import os
from collections.abc import Callable
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

import optimizers
from bench.errors import InputError, WorkError
from bench.runs.conductor import Conductor
from bench.runs.identity import Run
from bench.runs.ranks import Ranks
from bench.runs.session import Outcome, Session
from bench.seeding import seed_globals
from bench.tasks.module import TaskModule
from bench.tasks.recorded import RecordedModule
from bench.tasks.task import Task, has_batch_norm
from datamodules.sources import Source, identify
from datamodules.streams import stream
from optimizers.loading import load_object

# Weights times steps, from which a compiled rule saves more seconds than compiling it takes.
COMPILING_PAYS = {"cpu": 2e10, "cuda": 1e12}


def prepare(run: Run, ranks: Ranks) -> Callable[[Session], Outcome]:
    config, configuration = run.config, run.configuration
    task_class: Any = load_object(configuration.sources["task"])
    seed_globals(stream(run.seed, "initial weights"), torch.device("cpu"))
    if configuration.family == "custom" and run.placement.data:  # before the task can write to the folder
        _check_unchanged(run, identify("any", run.placement.data))
    task, data = task_class.create(config, run.placement.data, run.seed)
    _check_unchanged(run, getattr(data, "source", None))
    if has_batch_norm(task) and not config["device_batch"] and ranks.size * config["accumulate"] > 1:
        raise InputError(
            "With these settings the task has BatchNorm. Declare batch_norm = True in its class."
        )

    def make_optimizer(task: Task, compiled: bool) -> torch.optim.Optimizer:
        hyper = {key: value for key, value in config["optimizer"].items() if key != "name"}
        return optimizers.create(configuration.sources["optimizer"], task, compiled=compiled, **hyper)

    make_optimizer(task, compiled=False)  # a plug-in may refuse a value, better heard before the run starts
    kind = RecordedModule if _records(run, ranks) else TaskModule
    module: TaskModule = kind(
        task, data, config, lambda task: make_optimizer(task, _compiles(run, module)), ranks
    )

    def train(session: Session) -> Outcome:
        conductor = Conductor(module, session)
        try:
            _trainer(run, ranks, conductor).fit(module)
        except (InputError, WorkError):
            raise
        except Exception:
            # Matrix decompositions and torch.distributions raise on NaN. As a crash, the seed would be
            # missing from the quantiles, where it belongs as the worst.
            if not module.has_diverged():
                raise
            cause = f"the weights or their gradient were not finite at step {module.taken + 1}"
            return Outcome("diverged", details={"cause": cause})
        finally:
            module.close()
        return conductor.outcome

    return train


def _check_unchanged(run: Run, source: Source | None) -> None:
    if source and source.fingerprint != run.config["fingerprint"]:
        raise InputError(
            f"{run.placement.data} has changed since this run was planned. Run the command again."
        )


def _records(run: Run, ranks: Ranks) -> bool:
    """A graph holds the gradient of the unscaled loss, which would underflow in fp16."""
    is_whole = ranks.size == run.config["accumulate"] == 1
    return run.placement.accelerator == "cuda" and is_whole and run.config["precision"] != "fp16"


def _compiles(run: Run, module: TaskModule) -> bool:
    """Unless asked, a plug-in's rule is not compiled: it may do what torch cannot trace.

    Nor is any rule on several ranks, whose weights would part if only some of them had a compiler.
    """
    if run.placement.compile is not None:
        return run.placement.compile
    is_long = module.dimension * module.total >= COMPILING_PAYS[run.placement.accelerator]
    return is_long and module.ranks.size == 1 and not run.configuration.files


def _trainer(run: Run, ranks: Ranks, conductor: Conductor) -> Trainer:
    config, accelerator = run.config, run.placement.accelerator
    on_gpu = accelerator == "cuda"
    devices = [torch.device(f"cuda:{torch.cuda.current_device()}" if on_gpu else "cpu")] * ranks.local_size
    plugins: list[Any] = [_StartedRanks(ranks)]
    if config["precision"] != "32":  # as a plug-in, since Lightning would turn fp16 on a CPU into bf16
        scaler = torch.amp.GradScaler(accelerator) if config["precision"] == "fp16" else None
        plugins.append(MixedPrecision("16-mixed" if scaler else "bf16-mixed", accelerator, scaler))
    if on_gpu:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    # find_unused_parameters also stops DDP from regrouping its buckets after the first step, which would
    # change the order of sums, and so the bits, of the first step after each resume.
    strategy = (
        DDPStrategy(parallel_devices=devices, find_unused_parameters=True) if ranks.size > 1 else "auto"
    )
    trainer = Trainer(
        accelerator=accelerator,
        strategy=strategy,
        devices="auto" if ranks.size > 1 else [devices[0].index] if on_gpu else 1,
        num_nodes=ranks.size // ranks.local_size,
        plugins=plugins,
        callbacks=conductor.callbacks,
        accumulate_grad_batches=config["accumulate"],
        gradient_clip_val=config["clip"],
        deterministic="warn" if on_gpu else None,
        default_root_dir=run.folder.path,
        max_epochs=1,
        use_distributed_sampler=False,
        barebones=True,
    )
    # Lightning answers SIGTERM in the middle of a step, with a collective, and saves nothing. It also
    # broadcasts and waits for a flag before every batch. The session does both jobs, at step boundaries.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
    return trainer


class _StartedRanks(LightningEnvironment):
    """The ranks exist already: Lightning is to start no process, and to ignore Slurm's variables."""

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
        """Lightning's own removes WORLD_SIZE from the environment, which a later run would miss."""
