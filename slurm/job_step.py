"""How a job starts the ranks of a run."""

import os


def srun(ranks: int) -> tuple[str, ...]:
    """Returns the start of a command that runs as so many tasks of this job."""
    cpus = os.environ["SLURM_CPUS_PER_TASK"]  # srun does not inherit it
    return ("srun", f"--ntasks={ranks}", f"--cpus-per-task={cpus}", "--export=ALL", "--kill-on-bad-exit=1")
