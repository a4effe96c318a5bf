"""Run folders as a run writes them, and offline W&B files read back."""

import json
import struct

from wandb.proto.wandb_internal_pb2 import Record

from bench.results.folder import RunFolder

GROUP = "0123456789abcdef"
OPTIMIZER = "/home/secret/rules.py:Mine"


def folder_of(results, seed=0):
    return RunFolder(results / "runs" / f"{seed:016x}")


def write_run(results, seed=0, steps=(1, 2, 5), status="finished", **changes):
    folder = folder_of(results, seed)
    folder.write_history([{"step": step, "val_loss": 10.0 / max(step, 1)} for step in steps])
    config = {"task": {"name": "toy"}, "optimizer": {"name": OPTIMIZER, "lr": 0.5}, "seed": seed}
    summary = {
        "id": folder.path.name,
        "group": GROUP,
        "status": status,
        "cause": "/home/secret/rules.py failed on node17",
        "task": "toy",
        "optimizer": OPTIMIZER,
        "data": "ptb",
        "objective": "val_loss",
        "seed": seed,
        "seeds": 1,
        "steps": max(steps, default=0),
        "config": config | {"steps": 9, "epochs": None},
        "training": GROUP,
        "command": [f"optimizer={OPTIMIZER}"],
        "metrics": {"val_loss": 1.5, "test_loss": seed + 1.0} if status == "finished" else {},
        "timing": {"training": 2.0},
        "environment": {"commit": "secret"},
    }
    folder.write_summary(summary | changes)
    return folder


class OfflineRun:
    """A `.wandb` file: a LevelDB log of protocol buffers, after a header of seven bytes."""

    def __init__(self, path):
        self.bytes = path.read_bytes()
        self.records = list(self._records())
        self.run = self.of("run")[0]
        self.config = _values(self.run.config.update)
        self.history = [_values(record.item) for record in self.of("history")]
        self.summary = _values(item for record in self.of("summary") for item in record.update)

    def of(self, kind):
        return [getattr(record, kind) for record in self.records if record.HasField(kind)]

    def _records(self):
        position, payload = 7, b""
        while position + 7 <= len(self.bytes):
            if (left := -position % 32768) and left < 7:
                position += left
                continue
            _, length, part = struct.unpack_from("<IHB", self.bytes, position)
            payload += self.bytes[position + 7 : position + 7 + length]
            position += 7 + length
            if part in (1, 4):  # a whole record, or its last part
                yield Record.FromString(payload)
                payload = b""


def offline_runs(folder):
    return [OfflineRun(path) for path in sorted(folder.rglob("*.wandb"))]


def _values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}
