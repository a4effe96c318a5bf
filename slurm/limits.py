"""The limits that a cluster sets on a job, read from its controller.

`sbatch --test-only` is not enough. It accepts a job that a partition or a QOS will keep pending for ever, and
it counts each script against a submit limit as if there were no others. But the limits are only an aid:
one that is hidden, or in an unknown format, is left to that test.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from slurm import client
from slurm.client import UNKNOWN_FORMAT, Record, fields_in, records_in, user_name
from slurm.cluster import seconds_in
from slurm.resources import Directives

SHARE_OF_ALL_JOBS = 3  # MaxJobCount also counts other users' jobs, and those that have just ended


class SubmitLimit(NamedTuple):
    """A limit on jobs that are pending or running. Each task of an array is one."""

    name: str
    most: int
    used: int


class Bound(NamedTuple):
    amount: float
    source: str


@dataclass
class Limits:
    submit: list[SubmitLimit] = field(default_factory=list)
    seconds: Bound | None = None
    least: dict[str, Bound] = field(default_factory=dict)  # by resource, such as cpu or gres/gpu
    most: dict[str, Bound] = field(default_factory=dict)


@dataclass(frozen=True)
class Accounting:
    """What only the database knows. The login node reads it once, since compute nodes often cannot."""

    default_qos: dict[str, str]  # by "account|partition"
    flags: dict[str, str]  # by QOS

    @classmethod
    def read(cls, controller: client.Controller) -> "Accounting":
        if not _has_limits(controller):
            return cls({}, {})
        rows = controller.own_associations("account", "partition", "defaultqos", "qos")
        defaults = {
            f"{account}|{partition}": default or ("normal" if "," in allowed else allowed)
            for account, partition, default, allowed in rows
        }
        return cls(defaults, {row[0]: row[1] for row in client.accounts(("name", "flags"), "qos")})


class Policy:
    """The partitions, associations and QOS records, with their use at one moment."""

    def __init__(self, controller: client.Controller, accounting: Accounting) -> None:
        self._accounting, self._most_jobs = accounting, controller.settings.get("MaxJobCount", "")
        self._partitions = {
            each["PartitionName"]: each for each in controller.records("PartitionName", "partition")
        }
        wanted = ("assoc_mgr", "flags=assoc,qos", f"users={user_name()}")
        lines = controller.show(*wanted) if _has_limits(controller) else ""
        self._associations = records_in(lines, "ClusterName")
        self._qos = {record["QOS"].partition("(")[0]: record for record in records_in(lines, "QOS")}

    def partitions(self, directives: Directives, tested_in: str | None = None) -> list[str]:
        """Returns those to which a job would go. That of its test shows if the site has sent it elsewhere."""
        default = [name for name, record in self._partitions.items() if record.get("Default") == "YES"]
        names = chosen.split(",") if (chosen := _chosen(directives, "partition")) else default
        return [tested_in] if tested_in and tested_in not in names else names

    def limits(self, directives: Directives, tested_in: str | None) -> Limits:
        """Returns the limits on a job that are known."""
        found = Limits()
        with contextlib.suppress(*UNKNOWN_FORMAT):
            names = self.partitions(directives, tested_in)
            found = _loosest([self._limits_in(self._partitions[name], directives) for name in names])
        if self._most_jobs.isdigit():
            share = int(self._most_jobs) // SHARE_OF_ALL_JOBS
            found.submit.append(SubmitLimit(f"a third of MaxJobCount={self._most_jobs}", share, 0))
        return found

    def _limits_in(self, partition: Record, directives: Directives) -> Limits:
        """Follows Slurm's order: the partition's QOS, then the job's, then the association."""
        account, qos = _chosen(directives, "account").lower(), _chosen(directives, "qos").lower()
        lineage = list(self._lineage(account, partition["PartitionName"]))
        own = lineage[0] if lineage else {}
        key = f"{own.get('Account')}|{own.get('Partition')}"
        qos = qos or self._accounting.default_qos.get(key, "")
        flags = self._accounting.flags.get(qos, "")
        names = [partition.get("QoS", ""), qos][:: -1 if "OverPartQOS" in flags else 1]
        holders = [
            (f"QOS {name}", _as_seen_by(self._qos[name], own.get("Account", "")))
            for name in names
            if name in self._qos
        ]
        # The job's QOS outranks the association's limits. If that QOS is unknown, so is whether they hold.
        accounts = [(f"account {record['Account']}", record) for record in lineage if qos in self._qos]

        def first(name: str, among: list[tuple[str, Record]]) -> list[tuple[str, str]]:
            set_by = [(source, record[name]) for source, record in among if _is_limit(record.get(name))]
            return set_by[:1]

        submit = first("MaxSubmitJobsPU", holders) + first("MaxSubmitJobsPA", holders)
        submit = submit or first("MaxSubmitJobs", accounts[:1])
        groups = first("GrpSubmitJobs", holders) or [
            found for each in accounts for found in first("GrpSubmitJobs", [each])
        ]
        walls = [Bound(60 * int(text), by) for by, text in first("MaxWallPJ", holders + accounts[:1])]
        if "PartitionTimeLimit" not in flags and "reservation" not in directives:
            walls.append(Bound(seconds_in(partition["MaxTime"]), f"partition {partition['PartitionName']}"))
        least = _bounds("MinTRESPJ", holders)
        if "exclusive" in directives or partition.get("OverSubscribe") == "EXCLUSIVE":
            least.pop("cpu", None)  # Slurm will count all cores of its nodes
        return Limits(
            [_submit_limit(f"MaxSubmitJobs of {by}", text) for by, text in submit]
            + [_submit_limit(f"GrpSubmitJobs of {by}", text) for by, text in groups],
            min(walls, default=None),
            least,
            _bounds("MaxTRESPJ", holders + accounts[:1]) if qos in self._accounting.flags else {},
        )

    def _lineage(self, account: str, partition: str) -> Iterator[Record]:
        """Yields the user's association for a job, and then those of the accounts above it."""
        mine = [record for record in self._associations if record["UserName"].endswith(f"({os.getuid()})")]
        account = account or next((record["Account"] for record in mine if record["DefAssoc"] == "Yes"), "")
        fitting = [
            each
            for each in mine
            if each["Account"] == account and each["Partition"].lower() in (partition.lower(), "")
        ]
        yield from sorted(fitting, key=lambda record: not record["Partition"])[:1]
        accounts = {record["Account"]: record for record in self._associations if not record["UserName"]}
        while fitting and (record := accounts.pop(account, None)):
            yield record
            account = record["ParentAccount"].partition("(")[0]


def _loosest(each: list[Limits]) -> Limits:
    """Returns the limits on a job in several partitions: it counts in all, but need only fit one."""

    def shared(
        tables: list[dict[str, Bound]], choose: Callable[[Iterator[Bound]], Bound]
    ) -> dict[str, Bound]:
        names = [name for name in tables[0] if all(name in table for table in tables)]
        return {name: choose(table[name] for table in tables) for name in names}

    walls = [one.seconds for one in each if one.seconds]
    return Limits(
        [limit for one in each for limit in one.submit],
        max(walls) if len(walls) == len(each) else None,
        shared([one.least for one in each], min),
        shared([one.most for one in each], max),
    )


def _chosen(directives: Directives, name: str) -> str:
    return directives.get(name) or os.environ.get(f"SBATCH_{name.upper()}", "")


def _has_limits(controller: client.Controller) -> bool:
    return "limits" in controller.settings.get("AccountingStorageEnforce", "")


def _as_seen_by(qos: Record, account: str) -> Record:
    """Adds the limits and the use of this user and account, which a QOS has once they have tested a job."""
    keys = (account, str(os.getuid()), f"{user_name()}({os.getuid()})")
    return qos | fields_in(" ".join(qos.get(key, "").strip("{}") for key in keys))


def _is_limit(text: str | None) -> bool:
    return bool(text and text[0].isdigit())


def _submit_limit(name: str, text: str) -> SubmitLimit:
    most, used = map(int, re.findall(r"\d+", text))
    return SubmitLimit(name, most, used)


def _bounds(name: str, holders: list[tuple[str, Record]]) -> dict[str, Bound]:
    return {
        resource: Bound(int(amount), source)
        for source, record in reversed(holders)
        for resource, amount in re.findall(r"([^,=]+)=(\d+)", record.get(name, ""))
    }
