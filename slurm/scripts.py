"""The sbatch scripts of a submission."""

import os
import re
import shlex
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2

from bench.errors import InputError
from slurm.resources import Directives, Resources
from slurm.submissions import CHECKUP, LAST, job_name


@dataclass(frozen=True)
class Script:
    purpose: str
    resources: Resources
    directives: Directives  # the resources', and those that name the job and place it in the queue
    command: str

    @property
    def text(self) -> str:
        return _template().render(
            purpose=self.purpose,
            directives=[_directive(name, value) for name, value in self.directives.items()],
            setup=self.resources.cluster.setup,
            command=self.command,
        )


class Scripts:
    def __init__(self, folder: Path, code: Path) -> None:
        if "\\" in str(folder):
            raise InputError("Slurm cannot write logs to a path with a backslash. Choose another results=.")
        self._folder, self._code = folder, code

    def array(self, part: str, tasks: int, resources: Resources, after: list[str]) -> Script:
        throttle = resources.cluster.throttle
        indices = f"0-{tasks - 1}" + (f"%{throttle}" if throttle else "")
        purpose = "Each task makes its runs. Near the time limit, it checkpoints and requeues itself."
        return self._script(purpose, part, "%A_%a", resources, _waiting_for(after) | {"array": indices})

    def last(self, resources: Resources, after: list[str]) -> Script:
        purpose = "Once the runs have ended: their quantiles, and the report."
        return self._script(purpose, LAST, "last_%j", resources, _waiting_for(after))

    def checkup(self, resources: Resources) -> Script:
        return self._script("Each rank checks what a run would need.", CHECKUP, CHECKUP, resources, {})

    def _script(self, purpose: str, part: str, log: str, resources: Resources, own: Directives) -> Script:
        shared = {
            "job-name": job_name(self._folder, part),
            "output": f"{str(self._folder).replace('%', '%%')}/logs/{log}.txt",
            "open-mode": "append",
            "requeue": "true",
        }
        python = os.path.expanduser(resources.cluster.python or sys.executable)  # noqa: PTH111 (keeps ./)
        command = shlex.join([python, str(self._code), str(self._folder), part])
        return Script(purpose, resources, shared | own | resources.directives, command)


def _waiting_for(jobs: list[str]) -> Directives:
    return {"dependency": f"afterany:{':'.join(jobs)}"} if jobs else {}


def _directive(name: str, value: str) -> str:
    """Spells a directive in sbatch's own quoting: no expansion, but a backslash escapes everywhere."""
    if re.search(r"[\r\n]", value):
        raise InputError(f"The value of Slurm's --{name} has a line break. Write it on one line.")
    if value.lower() == "true":
        return f"--{name}"
    escaped = re.sub(r'(["\\])', r"\\\1", value)
    return f'--{name}="{escaped}"' if re.search(r"""[\s#"'\\]""", value) else f"--{name}={value}"


@cache
def _template() -> jinja2.Template:
    source = Path(__file__).with_name("job.sbatch").read_text()
    return jinja2.Template(source, trim_blocks=True, keep_trailing_newline=True)
