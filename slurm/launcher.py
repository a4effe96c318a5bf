"""Submits a plan's missing runs as job arrays, and a last job that concludes it."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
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
from slurm.admission import Admission, Fit
from slurm.cluster import Cluster
from slurm.limits import Accounting
from slurm.resources import Shape
from slurm.scripts import Script, Scripts
from slurm.snapshot import Snapshot
from slurm.submissions import LAST, Queued, job_ids

Item = TypeVar("Item")


@dataclass(frozen=True)
class Work:
    """What is left of a plan, given its folder and the queue."""

    runs: dict[Shape, list[Run]]  # to submit
    awaited: list[Queued]  # the tasks that already hold some of its runs
    last_jobs: list[Queued]  # those already there to conclude it
    concludes: str
    fit: Fit
    array_size: int = client.DEFAULT_ARRAY_SIZE

    @property
    def needs_submitting(self) -> bool:
        return bool(self.runs or (self.awaited and not self.last_jobs))

    @property
    def arrays(self) -> dict[str, list[list[Run]]]:
        """The runs of each task of each array."""
        cuts = [
            cut for runs in self.runs.values() for cut in _cut(_cut(runs, self.fit.pack), self.array_size)
        ]
        return {str(part): array for part, array in enumerate(cuts)}

    def scripts(self, writer: Scripts, ids: list[str] | None) -> Iterator[tuple[str, Script]]:
        """Yields each part's script. The caller adds its job to `ids` before asking for the next.

        With no `ids`, the scripts wait for no job, so that Slurm can test them.
        """
        earlier, ids = ([], []) if ids is None else (job_ids(self.awaited), ids)
        for part, packs in self.arrays.items():
            resources = self.fit.resources[Shape.of(packs[0][0].placement)]
            # A throttle holds within one array only, so throttled arrays take turns.
            after = (ids[-1:] or earlier) if resources.cluster.throttle else []
            yield part, writer.array(part, len(packs), resources, after)
        yield LAST, writer.last(self.fit.resources[None], [*earlier, *ids])

    def __str__(self) -> str:
        packs = [pack for array in self.arrays.values() for pack in array]
        counts = {"run": sum(map(len, packs)), "task": len(packs), "array": len(self.arrays)}
        text = " in ".join(plural(count, noun) for noun, count in counts.items())
        return text + f", beside the queued jobs {', '.join(job_ids(self.awaited))}" * bool(self.awaited)


@dataclass
class Handover:
    """What a command, and then each last job, tells the next last job about their sweep."""

    cluster_name: str | None = field(default_factory=client.chosen_cluster)
    sweep: str | None = None
    past: int = 0  # the plans that have had their turn
    accounting: Accounting | None = None
    insists_on_gpu: bool = False  # whether the user gave accelerator=cuda, and did not leave it to auto


class Slurm(Launcher):
    def __init__(
        self, cluster: Cluster, handover: Handover | None = None, snapshot: Snapshot | None = None
    ) -> None:
        """A job that takes a sweep on passes the `handover` that it got, and its own `snapshot`."""
        self._cluster, self._handover, self._snapshot = cluster, handover or Handover(), snapshot
        self._controller, self._launches = client.Controller(self._handover.cluster_name), 0
        self.hardware, self.defaults = (
            cluster.hardware,
            {"devices": cluster.gpus or 1, "nodes": cluster.nodes},
        )

    def configure(self, overrides: dict[str, Any]) -> Configuration:
        if overrides.get("accelerator") == "cuda":
            if not self._cluster.gpus:
                raise InputError("accelerator=cuda, but the jobs ask for no GPU. Add launcher.gpus=1.")
            self._handover.insists_on_gpu = True
        return super().configure(overrides)

    def preview(self, plan: Plan, missing: list[Run], study: Study) -> tuple[str, list[str]]:
        folder = submissions.new_folder(plan.results)
        writer = Scripts(folder, folder / "code")
        try:
            queued, _ = submissions.queued(plan.results), self._controller.queue()
        except (InputError, WorkError):
            work = self._work(plan, missing, study, [])
            notes = ["Slurm does not answer here, so its queue and its limits are unknown."]
        else:
            work = self._admitted(self._work(plan, missing, study, queued), writer, _goes_on(plan, study))
            notes = work.fit.notes
        ids: list[str] = []
        texts = []
        for part, script in work.scripts(writer, ids) if work.needs_submitting else []:
            texts.append(script.text)
            ids.append(f"<array_{part}>")
        return "\n".join([f"Slurm would get {work}.", *notes]), texts

    def prepare(self, plan: Plan, study: Study, bar: ProgressBar) -> None:
        if (sources := cached_sources(study.all_configurations())) and plan.missing():
            client.require("sbatch")
            prepare_data(sources, bar)

    def launch(self, plan: Plan, on_progress: OnProgress, study: Study) -> Launch:
        self._handover.sweep, self._launches = self._handover.sweep or plan.id, self._launches + 1
        if self._launches <= self._handover.past:  # its runs have had their turn, and crashed ones stay so
            return Launch()
        client.require("sbatch")
        queued = submissions.queued(plan.results)  # first: a run that ends meanwhile is then not missing
        folder, goes_on = submissions.new_folder(plan.results), _goes_on(plan, study)
        snapshot = self._snapshot or Snapshot(folder / "code")
        work = self._work(plan, plan.missing(), study, queued)
        work = self._admitted(work, Scripts(folder, snapshot.path), goes_on)
        with plan.announced():
            if not work.needs_submitting:
                jobs = job_ids(work.awaited + work.last_jobs) if work.awaited else []
                note = f"Nothing to submit: jobs {', '.join(jobs)} have all that is missing."
                return Launch(jobs=jobs, note=note if jobs else "")
            jobs = self._submit(work, study, folder, snapshot)
        submissions.cancel(work.last_jobs)
        then = "submit what follows from their results" if goes_on else "write the quantiles and the report"
        lines = [
            f"Submitted {work}, on {'GPUs' if plan.placement.accelerator == 'cuda' else 'CPUs'}. "
            f"Job {jobs[-1]} will then {then}.",
            *work.fit.notes,
            f"Follow sweep {self._handover.sweep} with `status`, or stop it with `cancel`.",
            f"Scripts and logs are in {folder}",
        ]
        return Launch(jobs=[*job_ids(work.awaited), *jobs], note="\n".join(lines))

    def _work(self, plan: Plan, runs: list[Run], study: Study, queued: list[Queued]) -> Work:
        missing = {run.id: run for run in runs}
        awaited = [entry for entry in queued if any(run in missing for run in entry.runs)]
        taken = {run for entry in awaited for run in entry.runs}
        by_shape = defaultdict(list)
        for run in missing.values():
            if run.id not in taken:
                by_shape[Shape.of(run.placement)].append(run)
        concludes = digest([study.id, plan.id, [each.pause_at for each in plan.configurations.values()]])
        last_jobs = [entry for entry in queued if entry.concludes == concludes]
        return Work(dict(by_shape), awaited, last_jobs, concludes, Fit.as_written(self._cluster, by_shape))

    def _admitted(self, work: Work, writer: Scripts, goes_on: bool) -> Work:
        """Returns the work fitted to the cluster, once Slurm has accepted a test of each of its scripts."""
        if not work.needs_submitting:
            return work
        controller, handover = self._controller, self._handover
        for name in {entry.cluster for entry in work.awaited} - {controller.name}:
            if (other := client.Controller(name).cluster_name) != controller.cluster_name:
                raise InputError(
                    f"Some of these runs are queued on the cluster {other}, and jobs here cannot wait for "
                    f"them. Set SBATCH_CLUSTERS={other}, or `cancel` them first."
                )
        handover.accounting = handover.accounting or Accounting.read(controller)
        admission = Admission(controller, handover.accounting, writer)
        fit = admission.fit(self._cluster, {shape: len(runs) for shape, runs in work.runs.items()}, goes_on)
        work = replace(work, fit=fit, array_size=controller.most_array_tasks)
        admission.test([script for _, script in work.scripts(writer, None)])
        return work

    def _submit(self, work: Work, study: Study, folder: Path, snapshot: Snapshot) -> list[str]:
        ids: list[str] = []
        try:
            self._prepare(work, study, folder, snapshot)
            for part, script in work.scripts(Scripts(folder, snapshot.path), ids):
                with writing(folder):
                    (folder / f"{part}.sbatch").write_text(script.text)
                ids.append(self._controller.submit(folder / f"{part}.sbatch"))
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

    def _prepare(self, work: Work, study: Study, folder: Path, snapshot: Snapshot) -> None:
        """Writes all that the jobs will read."""
        handover, arrays = replace(self._handover, past=self._launches), work.arrays
        with writing(folder):
            (folder / "logs").mkdir(parents=True)
        if snapshot is not self._snapshot:
            snapshot.take(study.all_configurations())
        for part, packs in arrays.items():
            runs = Plan([run for pack in packs for run in pack], range(1)).changed(snapshot.pointed)
            orders = {
                "plan": runs.to_json(),
                "pack": work.fit.pack,
                "insists_on_gpu": handover.insists_on_gpu,
            }
            write_json(folder / f"{part}.json", orders)
        conclusion = {
            "handover": to_plain(handover),
            "cluster": self._cluster.model_dump(),
            "study": to_plain(study.changed(snapshot.pointed)),
        }
        write_json(folder / f"{LAST}.json", conclusion)
        ids = {part: [[run.id for run in pack] for pack in packs] for part, packs in arrays.items()}
        submissions.record(folder, handover.cluster_name, str(handover.sweep), work.concludes, ids)


def _goes_on(plan: Plan, study: Study) -> bool:
    """Whether another plan may follow this one."""
    tuning = study.tuning
    return study.adds_seeds or bool(tuning and plan.seeds in (tuning.seeds, tuning.repeat_seeds))


def _cut(items: list[Item], size: int) -> list[list[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
