"""Fits a submission to a cluster's limits, and tests its scripts before any is queued."""

import bisect
import math
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache

from bench.errors import InputError
from bench.wording import plural
from slurm.client import Controller
from slurm.cluster import Cluster, seconds_in
from slurm.limits import Accounting, Limits, Policy, SubmitLimit
from slurm.nodes import waits_for_nodes
from slurm.resources import GPU_COUNTS, Resources, Shape
from slurm.scripts import Script, Scripts

NO_SUCH_NODE = "Requested node configuration is not available"
NO_SUCH_ARRAY = "Invalid job array specification"
AT_SUBMIT_LIMIT = re.compile(r"(Max|Grp)SubmitJob")
RESOURCES = {"gres/gpu": ("GPU", "gres"), "cpu": ("core", "cpus-per-task"), "node": ("node", "nodes")}
TESTS_AT_ONCE = 4


class NoRoomError(InputError):
    """A submit limit has no room for a submission now, but will once some other jobs have ended."""


@dataclass
class Fit:
    """How a submission's jobs differ from the cluster file, so that Slurm will run them."""

    resources: dict[Shape | None, Resources]  # of each shape's arrays and, under None, of the last job
    pack: int
    notes: list[str] = field(default_factory=list)  # a sentence for each difference

    @classmethod
    def as_written(cls, cluster: Cluster, shapes: Iterable[Shape]) -> "Fit":
        return cls({shape: Resources(cluster, shape) for shape in [*shapes, None]}, cluster.pack)


class Admission:
    def __init__(self, controller: Controller, accounting: Accounting, scripts: Scripts) -> None:
        self._controller, self._accounting, self._scripts = controller, accounting, scripts
        self._policy = Policy(controller, accounting)
        self._verdict = cache(controller.test)
        self._notes: dict[str, None] = {}

    def fit(self, cluster: Cluster, runs: dict[Shape, int], goes_on: bool = False) -> Fit:
        """Fits so many `runs` of each shape, and a last job. If that `goes_on`, it will submit more."""
        resources = {
            shape: self._accepted(self._within(wanted, self._limits(self._policy, wanted)))
            for shape, wanted in Fit.as_written(cluster, runs).resources.items()
        }
        for each in resources.values():
            if each.idle_gpus:
                fix = each.entry("partition")
                self._note(
                    f"Slurm would not start {each.title} without a GPU, so it asks for {each.idle_gpus}. "
                    f"To spare that, set {fix} to a partition for CPUs."
                )
        policy = Policy(self._controller, self._accounting)  # a QOS shows a user's limit only after a test
        under: dict[SubmitLimit, dict[Shape | None, int]] = {}
        for shape, each in resources.items():
            for limit in self._limits(policy, each).submit:
                under.setdefault(limit, {})[shape] = runs[shape] if shape else 1
        pack = cluster.pack
        for limit in sorted(under, key=lambda limit: limit.most - limit.used):
            pack = self._pack_under(limit, under[limit], pack, goes_on)
        return Fit(resources, pack, list(self._notes))

    def test(self, scripts: list[Script]) -> None:
        """Raises an `InputError` that names the entry to change, unless Slurm would take every script."""
        for script, reason in zip(scripts, self._refusals(scripts), strict=True):
            if reason and not self._waits_for_nodes(script, reason):
                raise self._explained(script, reason)

    def _note(self, sentence: str) -> None:
        self._notes[sentence] = None

    def _limits(self, policy: Policy, resources: Resources) -> Limits:
        return policy.limits(resources.directives, self._verdict(self._one_job(resources).text).partition)

    def _within(self, wanted: Resources, limits: Limits) -> Resources:
        """Returns the resources within a job's limits. Beyond them, it might stay pending for ever."""
        time = wanted.directives.get("time")
        if time and limits.seconds and seconds_in(time) > limits.seconds.amount:
            minutes = str(int(limits.seconds.amount // 60))
            wanted = _changed(wanted, "time", minutes)
            if wanted.shape and not wanted.cluster.has_time_to_train:
                raise InputError(
                    f"The {minutes} minutes that {limits.seconds.source} allows leave no time to train "
                    "before the warning to stop. Lower launcher.warning, or change launcher.partition."
                )
            self._note(
                f"The time limit of {wanted.title} is cut to {minutes} minutes, "
                f"the most that {limits.seconds.source} allows."
            )
        if (least := limits.least.get("gres/gpu")) and _may_get_gpus(wanted):
            wanted = replace(wanted, idle_gpus=math.ceil(least.amount / wanted.amounts["node"]))
        if (least := limits.least.get("cpu")) and not wanted.shape and wanted.amounts["cpu"] < least.amount:
            wanted = _changed(wanted, "cpus-per-task", f"{least.amount:.0f}")
            self._note(f"The last job asks for {least.amount:.0f} cores, as {least.source} demands.")
        for resource, (noun, directive) in RESOURCES.items():
            amount = wanted.amounts[resource]
            for bounds, sign, word in ((limits.least, 1, "least"), (limits.most, -1, "most")):
                if (bound := bounds.get(resource)) and sign * amount < sign * bound.amount:
                    raise InputError(
                        f"Slurm would never start {wanted.title}, which asks for {plural(amount, noun)}: "
                        f"{bound.source} takes jobs of at {word} {bound.amount:.0f}. "
                        f"Change {wanted.entry(directive)} or {wanted.entry('partition')}."
                    )
        return wanted

    def _accepted(self, wanted: Resources) -> Resources:
        """Tests one job. It gets a GPU if Slurm takes it only so, as a site's own submit filter may."""
        script = self._one_job(wanted)
        reason = self._verdict(script.text).refusal
        if not reason or AT_SUBMIT_LIMIT.search(reason):
            return wanted
        with_gpu = replace(wanted, idle_gpus=1)
        if _may_get_gpus(wanted) and not self._verdict(self._one_job(with_gpu).text).refusal:
            return with_gpu
        if not self._waits_for_nodes(script, reason):
            raise self._explained(script, reason)
        self._note(f"The nodes that could run {wanted.title} are reserved, down or drained, so it will wait.")
        return wanted

    def _one_job(self, resources: Resources) -> Script:
        return (
            self._scripts.array("0", 1, resources, [])
            if resources.shape
            else self._scripts.last(resources, [])
        )

    def _pack_under(self, limit: SubmitLimit, runs: dict[Shape | None, int], pack: int, goes_on: bool) -> int:
        """Returns the least pack, from `pack` on, with which the jobs fit beside those already queued."""
        room, least = limit.most - limit.used, len(runs)
        allows = f"{limit.name} allows {plural(limit.most, 'job')} in the queue"
        if room < least:
            is_passing = limit.most >= least + (self._controller.is_called_from_a_job and None in runs)
            raise (NoRoomError if is_passing else InputError)(
                f"This needs room for {plural(least, 'job')}, but {allows}, and has {limit.used:,} there. "
                + ("Wait for some to end, or change" if limit.most >= least else "Change")
                + " launcher.qos or launcher.partition."
            )
        if goes_on and limit.most == least > 1 and None in runs:
            self._note(f"Since {allows}, the last job cannot submit more: run this command after each round.")
        packs = range(pack, max(pack, *runs.values()) + 1)

        def fits(size: int) -> bool:
            return sum(math.ceil(count / size) for count in runs.values()) <= room

        fitted = packs[bisect.bisect_left(packs, True, key=fits)]
        if fitted > pack:
            beside = f", and has {limit.used:,} there" * bool(limit.used)
            self._note(f"Each task makes up to {fitted:,} runs in turn, since {allows}{beside}.")
        return fitted

    def _refusals(self, scripts: Iterable[Script]) -> list[str | None]:
        with ThreadPoolExecutor(TESTS_AT_ONCE) as pool:
            return [each.refusal for each in pool.map(self._verdict, [script.text for script in scripts])]

    def _waits_for_nodes(self, script: Script, reason: str) -> bool:
        """Whether a refusal is only for nodes that are out of service, or were when it was tested."""
        if NO_SUCH_NODE not in reason:
            return False
        partitions = self._policy.partitions(script.directives)
        is_out = waits_for_nodes(self._controller, script.resources, partitions)
        return is_out or not self._controller.test(script.text).refusal

    def _explained(self, script: Script, reason: str) -> InputError:
        resources = script.resources
        is_too_many = AT_SUBMIT_LIMIT.search(reason) or NO_SUCH_ARRAY in reason
        entries = ["launcher.pack"] if is_too_many and resources.shape else []
        entries = entries or list(dict.fromkeys(map(resources.entry, self._culprits(script, reason))))
        job = "the runs' jobs" if resources.shape else resources.title
        return InputError(f"Slurm would refuse {job}: {reason}. Change {' or '.join(entries)}.")

    def _culprits(self, script: Script, reason: str) -> list[str]:
        """Returns the directives that Slurm's reason names, or else those without which it takes the job."""
        own = [name for name in script.resources.directives if name not in ("signal", "ntasks-per-node")]
        # This tail follows the name of every broken limit, and would point at all entries.
        words = re.sub("Job violates accounting.*", "", reason).lower()
        named = [name for name in ("account", "partition", "qos") if f"invalid {name}" in words]
        if named := named or [name for name in own if re.search(f"--{name}(?![\\w-])", words)]:
            return named
        eased = self._refusals(_eased(script, name) for name in own)
        culprits = [name for name, refusal in zip(own, eased, strict=True) if not refusal]
        mentioned = [name for name in ("account", "qos", "time", "mem", "gres") if name in words]
        return culprits or mentioned or own or ["partition"]


def _may_get_gpus(resources: Resources) -> bool:
    """Whether it asks for no GPU, and may be given one. Runs get one only if the cluster file has GPUs."""
    return not resources.amounts["gres/gpu"] and bool(resources.cluster.gpus or not resources.shape)


def _changed(resources: Resources, directive: str, value: str) -> Resources:
    cluster = resources.cluster
    update = {directive: value} if resources.shape else {"last_job": cluster.last_job | {directive: value}}
    return replace(resources, cluster=cluster.model_copy(update=update))


def _eased(script: Script, name: str) -> Script:
    """Returns the script without a directive. In place of its GPUs it asks for any one, which it may need."""
    directives = {key: value for key, value in script.directives.items() if key != name}
    keeps_gpu = name in GPU_COUNTS and script.resources.amounts["gres/gpu"]
    return replace(script, directives=directives | ({"gres": "gpu:1"} if keeps_gpu else {}))
