"""Submits a plan's missing runs as job arrays, and a last job that concludes it."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from bench.config.identity import Configuration, Run, digest
from bench.config.settings import to_plain
from bench.errors import InputError, WorkError
from bench.launch.data import cached_sources, prepare_data
from bench.results.files import write_json, writing
from bench.sweeps.launcher import Launcher, OnProgress
from bench.sweeps.plan import Plan
from bench.sweeps.result import Launch
from bench.sweeps.study import Study
from bench.wording import plural
from datamodules.progress import ProgressBar
from slurm import client, submissions
from slurm.cluster import Cluster
from slurm.scripts import Scripts, Shape
from slurm.snapshot import Snapshot
from slurm.submissions import LAST, Queued, job_ids

Item = TypeVar("Item")


@dataclass(frozen=True)
class Work:
    """What is left of a plan, given its folder and the queue."""

    arrays: dict[str, list[list[Run]]]  # the runs of each task of each array to submit
    awaited: list[Queued]  # the tasks that already hold some of its runs
    last_jobs: list[Queued]  # those already there to conclude it
    concludes: str

    @property
    def needs_submitting(self) -> bool:
        return bool(self.arrays or (self.awaited and not self.last_jobs))

    def __str__(self) -> str:
        packs = [pack for array in self.arrays.values() for pack in array]
        counts = {"run": sum(map(len, packs)), "task": len(packs), "array": len(self.arrays)}
        text = " in ".join(plural(count, noun) for noun, count in counts.items())
        return text + f", beside the queued jobs {', '.join(job_ids(self.awaited))}" * bool(self.awaited)


class Slurm(Launcher):
    def __init__(
        self, cluster: Cluster, sweep: str | None = None, snapshot: Snapshot | None = None, past: int = 0
    ) -> None:
        """A job that takes a `sweep` on passes its own `snapshot`, and how many plans are in the `past`."""
        self._cluster, self._sweep, self._snapshot, self._past = cluster, sweep, snapshot, past
        self._launches = 0
        self.hardware, self.defaults = (
            cluster.hardware,
            {"devices": cluster.gpus or 1, "nodes": cluster.nodes},
        )

    def configure(self, overrides: dict[str, Any]) -> Configuration:
        if overrides.get("accelerator") == "cuda" and not self._cluster.gpus:
            raise InputError("accelerator=cuda, but the jobs ask for no GPU. Add launcher.gpus=1.")
        return super().configure(overrides)

    def preview(self, plan: Plan, missing: list[Run], study: Study) -> tuple[str, list[str]]:
        try:
            queued, size, doubt = submissions.queued(plan.results), client.most_array_tasks(), ""
        except (InputError, WorkError):
            queued, size = [], client.DEFAULT_ARRAY_SIZE
            doubt = " Slurm does not answer here, so its queue and MaxArraySize are unknown."
        work, folder = self._work(plan, missing, study, queued, size), submissions.new_folder(plan.results)
        ids: list[str] = []
        texts = []
        for part, text in self._scripts(work, folder, folder / "code", ids) if work.needs_submitting else []:
            texts.append(text)
            ids.append(f"<array_{part}>")
        return f"Slurm would get {work}.{doubt}", texts

    def prepare(self, plan: Plan, study: Study, bar: ProgressBar) -> None:
        if (sources := cached_sources(study.all_configurations())) and plan.missing():
            client.require("sbatch")
            prepare_data(sources, bar)

    def launch(self, plan: Plan, on_progress: OnProgress, study: Study) -> Launch:
        self._sweep, self._launches = self._sweep or plan.id, self._launches + 1
        if self._launches <= self._past:  # its runs have had their turn, and those that crashed stay so
            return Launch()
        client.require("sbatch")
        queued = submissions.queued(
            plan.results
        )  # first: a run that ends meanwhile is then no longer missing
        work = self._work(plan, plan.missing(), study, queued, client.most_array_tasks())
        with plan.announced():
            if not work.needs_submitting:
                jobs = job_ids(work.awaited + work.last_jobs) if work.awaited else []
                note = f"Nothing to submit: jobs {', '.join(jobs)} have all that is missing."
                return Launch(jobs=jobs, note=note if jobs else "")
            folder = submissions.new_folder(plan.results)
            jobs = self._submit(work, plan, study, folder)
        for outdated in job_ids(work.last_jobs):
            client.cancel(outdated)
        goes_on = study.adds_seeds or (study.tuning and plan.seeds == study.tuning.seeds)
        then = "submit what follows from their results" if goes_on else "write the quantiles and the report"
        note = (
            f"Submitted {work}, on {'GPUs' if plan.placement.accelerator == 'cuda' else 'CPUs'}. "
            f"Job {jobs[-1]} will then {then}.\n"
            f"Follow sweep {self._sweep} with `status`, or stop it with `cancel`.\n"
            f"Scripts and logs are in {folder}"
        )
        return Launch(jobs=[*job_ids(work.awaited), *jobs], note=note)

    def _work(self, plan: Plan, runs: list[Run], study: Study, queued: list[Queued], size: int) -> Work:
        missing = {run.id: run for run in runs}
        awaited = [entry for entry in queued if any(run in missing for run in entry.runs)]
        taken = {run for entry in awaited for run in entry.runs}
        by_shape = defaultdict(list)
        for run in missing.values():
            if run.id not in taken:
                by_shape[Shape.of(run.placement)].append(run)
        arrays = [cut for runs in by_shape.values() for cut in _cut(_cut(runs, self._cluster.pack), size)]
        concludes = digest([study.id, plan.id, [each.pause_at for each in plan.configurations.values()]])
        last_jobs = [entry for entry in queued if entry.concludes == concludes]
        return Work({str(part): array for part, array in enumerate(arrays)}, awaited, last_jobs, concludes)

    def _scripts(self, work: Work, folder: Path, code: Path, ids: list[str]) -> Iterator[tuple[str, str]]:
        """Each part's script. The caller adds its job to `ids` before asking for the next."""
        scripts, earlier = Scripts(self._cluster, folder, code), job_ids(work.awaited)
        for part, packs in work.arrays.items():
            # A throttle holds within one array only, so throttled arrays take turns.
            after = (ids[-1:] or earlier) if self._cluster.throttle else []
            yield part, scripts.array(part, len(packs), Shape.of(packs[0][0].placement), after)
        yield LAST, scripts.last([*earlier, *ids])

    def _submit(self, work: Work, plan: Plan, study: Study, folder: Path) -> list[str]:
        snapshot = self._snapshot or Snapshot(folder / "code")
        ids: list[str] = []
        try:
            self._prepare(work, plan, study, folder, snapshot)
            for part, text in self._scripts(work, folder, snapshot.path, ids):
                with writing(folder):
                    (folder / f"{part}.sbatch").write_text(text)
                ids.append(client.submit(folder / f"{part}.sbatch"))
        except (InputError, WorkError) as error:
            if ids:
                raise WorkError(
                    f"{error} {len(ids)} of {len(work.arrays) + 1} jobs are queued; "
                    "the same command submits the rest."
                ) from None
            if isinstance(error, InputError):  # after a time-out, Slurm may have the job all the same
                shutil.rmtree(folder, ignore_errors=True)
            raise
        return ids

    def _prepare(self, work: Work, plan: Plan, study: Study, folder: Path, snapshot: Snapshot) -> None:
        """Writes all that the jobs will read."""
        with writing(folder):
            (folder / "logs").mkdir(parents=True)
        if snapshot is not self._snapshot:
            snapshot.take(study.all_configurations())
        for part, packs in work.arrays.items():
            runs = Plan([run for pack in packs for run in pack], range(1)).changed(snapshot.pointed)
            write_json(folder / f"{part}.json", {"plan": runs.to_json(), "pack": self._cluster.pack})
        conclusion = {
            "sweep": self._sweep,
            "cluster": self._cluster.model_dump(),
            "study": to_plain(study.changed(snapshot.pointed)),
            "past": self._launches,
        }
        write_json(folder / f"{LAST}.json", conclusion)
        ids = {part: [[run.id for run in pack] for pack in packs] for part, packs in work.arrays.items()}
        submissions.record(folder, str(self._sweep), work.concludes, ids)


def _cut(items: list[Item], size: int) -> list[list[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
