"""Optimizers written here, against numbers from their authors' code. Each case names its source."""

import json
from pathlib import Path

import pytest
import torch

import optimizers
from tests.optimizers.reference_run import final_weights

CASES = json.loads(Path(__file__).with_name("reference_values.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_run_ends_where_that_of_the_authors_code_does(case):
    def build(groups):
        return optimizers.create(case["name"], groups, **case["settings"])

    found = final_weights(build, case["shapes"], case["steps"], case["settings"]["lr"])
    expected = torch.tensor(case["weights"], dtype=torch.float64)
    torch.testing.assert_close(found, expected, rtol=0, atol=case["tolerance"])
