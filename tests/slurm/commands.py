"""What the tests ask of Slurm and of a results folder."""

import json
import subprocess
from pathlib import Path

from tests.sweeps.commands import document
from tests.waiting import wait_until

SCRIPT = Path(__file__).with_name("cluster.sh")
ODD = """données "q" 'r' $HOME %j #1 (2)"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def queue(results):
    return document("status", results)["queue"]


def wait_for_report(results):
    wait_until(lambda: not queue(results) and (results / "report" / "index.html").exists())


def summaries(results):
    return [json.loads(path.read_text()) for path in results.glob("runs/*/summary.json")]
