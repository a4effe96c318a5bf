import dataclasses

import pytest

from bench.config.overrides import parse_single
from bench.config.resolve import resolve


@pytest.fixture
def plan(tmp_path):
    """The run of some overrides, by default a short one on a small quadratic."""

    def planned(*arguments, seeds=1):
        given = parse_single(arguments)
        small = {} if "task" in given else {"task": "quadratic", "task.dim": 5}
        short = {} if "epochs" in given else {"steps": 20}
        here = {"results": str(tmp_path), "accelerator": "cpu", "wandb.mode": "disabled"}
        return dataclasses.replace(resolve(small | short | here | given), seeds=seeds)

    return planned
