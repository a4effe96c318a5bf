"""What one of `doctor`'s checks has found, and how it travels through a job's output."""

import json
from dataclasses import asdict, dataclass
from typing import Literal

MARK = "adabench-finding "
CHECKS = (
    "submission",
    "environment",
    "shared folder",
    "data",
    "GPU",
    "bf16",
    "all-reduce",
    "sbatch in a job",
)


@dataclass(frozen=True)
class Finding:
    check: str  # one of `CHECKS`
    where: str
    result: Literal["passed", "warning", "FAILED", "not run"]
    detail: str
    fix: str = ""

    def send(self) -> None:
        print(f"{MARK}{json.dumps(asdict(self))}\n", end="", flush=True)  # one write, among other ranks'


def findings_in(output: str) -> list[Finding]:
    return [Finding(**json.loads(line.partition(MARK)[2])) for line in output.splitlines() if MARK in line]
