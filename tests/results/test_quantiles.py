import math

import pandas as pd
import pytest

from bench.measures.gradient_norm import NORM_METRICS
from bench.measures.noise import GradientNoise
from bench.measures.sharpness import Sharpness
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


def test_a_finished_seed_without_an_optional_value_is_left_out_and_a_light_tail_is_the_best():
    table = pd.DataFrame(
        {
            "status": ["finished"] * 4 + ["diverged"],
            "sharpness": [1, 2, 3, math.nan, math.nan],
            "noise_tail_index": [3, math.nan, math.nan, math.nan, math.nan],
            "noise_tail_index_low": [2, 8, 9, 9, math.nan],
        }
    ).assign(task="t", optimizer="o", group="g")
    declared = by_name([*Sharpness.metrics, *GradientNoise.metrics])
    rows = {row["metric"]: row for row in quantile_rows(table, {"g": declared}) if row["delta"] == 0.5}
    assert (rows["sharpness"]["seeds"], rows["sharpness"]["median"]) == (4, 2.5)
    assert (rows["noise_tail_index"]["seeds"], rows["noise_tail_index"]["median"]) == (5, math.inf)
