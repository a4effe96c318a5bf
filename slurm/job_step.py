"""How a job starts the ranks of a run."""

import os


def srun(ranks: int) -> tuple[str, ...]:
    """Returns the start of a command that runs as so many tasks of this job."""
    cpus = os.environ["SLURM_CPUS_PER_TASK"]  # srun does not inherit it
    # --gpus-per-task would hide the other ranks' GPUs, which NCCL must see.
    unbound = ["--gpu-bind=none"] * (ranks > 1 and "SLURM_JOB_GPUS" in os.environ)
    return (
        "srun",
        f"--ntasks={ranks}",
        f"--cpus-per-task={cpus}",
        *unbound,
        "--export=ALL",
        "--kill-on-bad-exit=1",
    )
