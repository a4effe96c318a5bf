"""The rounds of `seeds=auto`, on invented results."""

from math import nan

import numpy as np
import pytest

from bench.results.folder import TRIAL_SEEDS, folder_of
from bench.results.manifest import write_manifest
from bench.sweeps.auto_seeds import add_seeds, round_sizes
from bench.sweeps.result import Launch, SweepResult
from bench.sweeps.scoreboard import scoreboard
from benchmarks.auto_seeds import TIES, ranked, resampled, simulate, study_scores
from tests.reports.conftest import rows, written
from tests.reports.made_up import Results, summary_of
from tests.sweeps.commands import QUADRATIC, call

SCORES = {
    "sgdm": lambda seed: 100.0,
    "adagrad": lambda seed: 100.5 if seed % 2 else 99.75,
    "adam": lambda seed: 120.0 if seed % 2 else nan,
}


@pytest.fixture
def results(tmp_path):
    return Results(tmp_path)


def carry_out(configurations, max_seeds, scores=SCORES, rounds=99):
    """Returns each round's seeds by row, the last result, and the sentences. A score of None is a crash."""
    flow, outcome, counts = add_seeds(configurations, max_seeds), None, []
    while True:
        try:
            plan = flow.send(outcome)
        except StopIteration as end:
            assert end.value[0] is outcome.plan
            return counts, outcome, end.value[1]
        write_manifest(plan.results, plan.runs)
        if len(counts) == rounds:
            return counts, outcome, []
        crashes = {}
        for run in plan.missing():
            if (score := scores[run.config.optimizer.name](run.seed)) is None:
                crashes[run.id] = "out of memory"
            else:
                folder_of(run).write_summary(summary_of(run, score, score, curves=False))
        outcome = SweepResult(plan, Launch(crashes))
        counts.append(list(outcome.planned.values()))


def test_only_undecided_rows_get_more_seeds_and_a_replay_plans_the_same(results):
    """Among three rows E must reach 120: it is 101 after 8 wins of 8, and 190 after 9."""
    configurations = [results.configure(name) for name in SCORES]
    counts, outcome, sentences = carry_out(configurations, 20)
    assert counts == [[9, 9, 9], [13, 13, 9], [20, 20, 9]]
    assert sentences == [
        "sgdm (20 seeds) leads in median test perplexity.",
        "Decided, and behind it: adam (9 seeds).",
        "Undecided: adagrad (20 seeds). The gap that could still hide is from 0.25 ahead to 0.5 behind.",
    ]
    assert "missing" not in scoreboard(outcome)
    replayed = carry_out(configurations, 20, scores={})
    assert (replayed[0], replayed[1].plan.id, replayed[2]) == (counts, outcome.plan.id, sentences)

    found = rows(results)
    assert [(row["test"], row["behind"]) for row in found.values()] == [
        (None, False),
        ("sequential", False),
        ("sequential", True),
    ]
    assert found["adam"]["p_value"] == pytest.approx(6 / 190, rel=0.01)
    assert (found["adagrad"]["behind_by_low"], found["adagrad"]["behind_by_high"]) == (-0.25, 0.5)
    for name in ("leaderboard.md", "leaderboard.tex", "index.html"):
        assert "anytime-valid paired test" in written(results, name)
        assert "at most 0.5 for adagrad" in written(results, name)
    assert rows(results, delta=0.2)["adagrad"]["test"] == "sequential"


@pytest.mark.parametrize("rounds", [0, 1])
def test_a_stopped_command_leaves_no_fixed_sample_p_value(results, rounds):
    results.add("sgdm", [100.0] * 8)
    results.add("adam", [120.0] * 8)
    assert rows(results)["adam"]["p_value"] == pytest.approx(2 / 2**8)
    carry_out([results.configure(name) for name in SCORES], 20, rounds=rounds)
    row = rows(results)["adam"]
    assert (row["test"], row["p_value"], row["behind"]) == ("sequential", None, False)


def test_a_dry_run_records_nothing(results):
    next(add_seeds([results.configure(name) for name in SCORES], 20, is_dry=True))
    assert not list(results.path.iterdir())


def test_rows_race_only_within_their_table(results):
    configurations = [results.configure(*words) for words in (["sgdm"], ["adam"], ["adagrad", "steps=7"])]
    counts, _, sentences = carry_out(configurations, 20)
    assert counts == [[7, 7, 5]]
    assert "7 steps" in sentences[-1] and "adagrad steps=7 (5 seeds) has no other row" in sentences[-1]


@pytest.mark.parametrize(
    ("crashing", "expected", "sentence"),
    [
        ("sgdm", [[9, 9, 9]], "sgdm (8 seeds) has seeds missing, so nothing is decided."),
        ("adam", [[9, 9, 9], [12, 12, 9]], "Undecided: adam (8 seeds). It has seeds missing"),
    ],
)
def test_a_row_with_a_crashed_seed_is_not_decided(results, crashing, expected, sentence):
    scores = SCORES | {crashing: lambda seed: None if seed == 4 else SCORES[crashing](seed)}
    scores["adagrad"] = lambda seed: 99.0 if seed % 3 == 2 else 101.0
    counts, _, sentences = carry_out([results.configure(name) for name in SCORES], 12, scores)
    assert counts == expected
    assert sentences[-1].startswith(sentence)


def test_too_few_seeds_to_decide_say_how_many_would(results):
    _, _, sentences = carry_out([results.configure(name) for name in ("sgdm", "adam")], 3)
    assert sentences[-1] == "Undecided: adam (3 seeds). Any gap could hide. Give max_seeds=7 or more."


def test_a_winner_that_was_decided_early_misses_no_fresh_seed(results):
    for name in ("sgdm", "adam"):
        (trial,) = results.add(name, [100.0], first_seed=TRIAL_SEEDS[0])
        results.record_tuning([trial], trial, range(29))
    carry_out([results.configure(name) for name in ("sgdm", "adam")], 29)
    assert [(row["seeds"], row["missing"], row["behind"]) for row in rows(results).values()] == [
        (7, 0, False),
        (7, 0, True),
    ]


def test_a_real_sweep_drops_the_row_that_diverges_and_not_the_twin(results):
    """Without momentum, `sgdm` is `sgd`."""
    rules = ("optimizer=sgd,sgdm,nesterov", "sgd.lr=0.1", "sgdm.lr=0.1", "sgdm.momentum=0", "nesterov.lr=1e9")
    arguments = (*QUADRATIC, *rules, "seeds=auto", "max_seeds=12", "workers=1")
    assert call("sweep", results.path, *arguments, "dry_run=true").status == 0
    assert not list(results.path.iterdir())
    answer = call("sweep", results.path, *arguments)
    assert answer.status == 0 and "No gap could hide" in answer.text
    found = {label: (row["seeds"], row["missing"], row["behind"]) for label, row in rows(results).items()}
    assert found == {"sgd": (12, 0, False), "sgdm": (12, 0, False), "nesterov": (9, 0, True)}
    assert call("sweep", results.path, *arguments).text == answer.text


def test_even_a_million_seeds_take_five_rounds():
    sizes = round_sizes(2, 10**6)
    assert (len(sizes), sizes[0], sizes[-1]) == (5, 7, 10**6)


def test_ties_seldom_err_and_the_studys_gaps_save_a_third_of_the_runs():
    rng, study = np.random.default_rng(0), study_scores()
    ties = [simulate(draw(rng, (60, 3))) for draw in TIES.values() for _ in range(100)]
    assert np.mean([each.was_ever_behind for each in ties]) <= 0.05
    races = [simulate(resampled(study, rng)) for _ in range(40)]
    assert np.mean([each.runs for each in races]) <= 2 / 3 * 7 * 29
    assert min(each.behind for each in races) >= 4  # four rows lose on every seed of the study


def test_a_row_that_stopped_early_is_ranked_on_the_seeds_that_it_has():
    """The first ten seeds are harder by 5. Row 1 is behind row 0 by 1 on every seed, and row 2 by 2."""
    scores = np.add.outer(5.0 * (np.arange(40) < 10), [0, 1, 2])
    rows = ranked(scores, {"0": 40, "1": 10, "2": 40})
    assert [(row.label, row.rank) for row in rows] == [("0", 1), ("1", 2), ("2", 3)]
