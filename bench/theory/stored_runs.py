"""Holds bounds against the neural runs of a results folder, which it only reads."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bench.config.builtin_names import names
from bench.config.catalog import find_optimizer, find_task
from bench.config.identity import bare_name
from bench.errors import InputError
from bench.reports.groups import Group, read_groups
from bench.results.assumptions import ALONG_THE_PATH, Assumption, judge_assumptions
from bench.results.table import UNRECORDED
from bench.theory.bound import Bound
from bench.theory.claim import Claim
from bench.theory.findings import Finding
from bench.theory.givens import Givens
from bench.theory.loading import in_one_line
from bench.theory.measured_bounds import hold_against
from bench.theory.measured_givens import measured_givens
from bench.wording import left_out, plural

NEVER_VIOLATED = f"{ALONG_THE_PATH} So may a bound, and a run can never prove a violation."


@dataclass(frozen=True)
class Examined:
    """One configuration: its measured constants, its assumptions, and each claim's finding."""

    group: Group
    k: Givens
    assumptions: list[Assumption]
    findings: dict[str, Finding]

    def to_json(self) -> dict[str, Any]:
        seeds = self.group.seeds
        return {
            **{key: self.group.settings[key] for key in ("group", "task", "optimizer", "command")},
            **{"seeds": len(seeds.done), "diverged": seeds.diverged, "missing": self.group.missing},
            "constants": self.k.known,
            "assumptions": list(map(asdict, self.assumptions)),
            "claims": [{"name": name} | finding.to_json() for name, finding in self.findings.items()],
        }


def examine(results: Path, claims: dict[str, Claim]) -> tuple[list[Examined], list[str]]:
    """Returns what each configuration shows, and notes on the reading and on what was left out."""
    groups, corrupt = read_groups(results)
    omissions = {
        "of problems with known answers, which verify runs itself": _has_known_answers,
        "of which no seed has ended": lambda group: not group.seeds.done,
        "that lost a search": lambda group: not group.is_candidate,
    }
    notes = [f"{left_out([str(path) for path in corrupt])}."] if corrupt else []
    for why, applies in omissions.items():
        kept = [group for group in groups if not applies(group)]
        notes += [f"Left out {plural(len(groups) - len(kept), 'configuration')} {why}."] * (
            len(kept) < len(groups)
        )
        groups = kept
    if not groups:
        raise InputError(" ".join([f"runs={results} holds no neural run that has ended.", *notes]))
    groups.sort(key=lambda group: [group.settings[key] for key in ("task", "optimizer", "command")])
    with in_one_line():
        return [_examine(results, group, claims) for group in groups], [NEVER_VIOLATED, *notes]


def _has_known_answers(group: Group) -> bool:
    if (task := group.settings["task"]) in names("task"):
        return find_task(task).has_known_answers
    # Format 1 had no problems of the user's, and declares every metric for every run.
    return "output_sq_grad_norm" in group.declared and UNRECORDED not in set(group.all_seeds["plan"])


def _examine(results: Path, group: Group, claims: dict[str, Claim]) -> Examined:
    """Judges the claims that are about the group's optimizer or, if none is, says so of each."""
    assumptions = judge_assumptions(group.seeds.finished.__getitem__, group.settings)
    k, optimizer = measured_givens(results, group, assumptions), group.settings["optimizer"]
    own = {name: claim for name, claim in claims.items() if _is_about(claim, optimizer)}
    findings = {name: _finding(claim, group, k, assumptions) for name, claim in (own or claims).items()}
    return Examined(group, k, assumptions, findings)


def _is_about(claim: Claim, optimizer: str) -> bool:
    """A plug-in is known by its class's name, and is never taken for a built-in one."""
    source = claim.setup.optimizer_source
    return (":" in source) == (":" in optimizer) and bare_name(source) == bare_name(optimizer)


def _finding(claim: Claim, group: Group, k: Givens, assumptions: list[Assumption]) -> Finding:
    optimizer, source = group.settings["optimizer"], claim.setup.optimizer_source
    if not _is_about(claim, optimizer):
        conditions = {f"the optimizer is {Path(source).name}": False}
        return Finding("not_applicable", f"The claim is not about {optimizer}.", conditions)
    if not isinstance(claim, Bound):
        return Finding("not_applicable", "The claim is no explicit bound, and needs runs of its own.", {})
    finding = hold_against(claim, group, k, assumptions)
    if finding.shown and find_optimizer(source).version != group.settings["versions.optimizer"]:
        reason = f"The runs were made with other code of {optimizer}, or of its file. Make them again."
        return Finding("not_applicable", reason, {"the optimizer's code is that of the runs": False})
    return finding
