import math

import pandas as pd
import pytest

from bench.measures.gradient_norm import NORM_METRICS
from bench.metrics import by_name
from bench.results.quantiles import quantile_rows


def rows(statuses, **metrics):
    table = pd.DataFrame({"task": "t", "optimizer": "o", "group": "g", "status": statuses, **metrics})
    return {
        (row["metric"], row["delta"]): row
        for row in quantile_rows(table, dict.fromkeys(table["group"], by_name(NORM_METRICS)))
    }


def test_diverged_runs_are_worst_and_crashed_ones_missing():
    statuses = ["finished"] * 3 + ["diverged"] * 2 + ["crashed", "pending"]
    found = rows(statuses, test_loss=[1, 2, 3, *[None] * 4], test_accuracy=[0.9, 0.8, 0.7, *[None] * 4])
    median = found["test_loss", 0.5]
    assert (median["value"], median["bound"]) == (3, math.inf)
    assert (median["seeds"], median["diverged"], median["missing"]) == (5, 2, 2)
    assert found["test_accuracy", 0.5]["value"] == 0.7
    assert [found["test_loss", delta]["more_seeds_needed"] for delta in (0.5, 0.1, 0.05, 0.01)] == [
        0,
        24,
        54,
        294,
    ]


def test_the_probes_share_of_the_spread():
    found = rows(["finished"] * 3, avg_sq_grad_norm=[0, 2, 4], avg_sq_grad_norm_se=[1, 1, 1])
    assert found["avg_sq_grad_norm", 0.5]["probe_noise_share"] == pytest.approx(1 / 4)
