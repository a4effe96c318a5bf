import json
from pathlib import Path

import pytest

from bench.cli import main
from bench.theory.claims import select

FILE = Path(__file__).with_name("own_claims.py")
pytestmark = pytest.mark.usefixtures("quick_plugins")


def finding(name, seeds=4000):
    (claim,) = select([f"{FILE}:{name}"]).values()
    return claim.check(seeds)


def test_from_a_file_to_a_verdict_beside_a_built_in_claim(tmp_path, capsys):
    assert main(["verify", f"claims={FILE}:Exact,li_example", f"results={tmp_path}", "--json"]) == 0
    ours, own = json.loads(capsys.readouterr().out)["claims"]
    assert (ours["name"], own["name"]) == ("li_example_1", "own_claims.py:Exact")
    assert (own["statement"], own["seeds"]) == ("The mean of f, with equality.", 10_000)
    assert own["horizons"][0]["terms"] == [pytest.approx({"start": 1 / 32, "noise": 5 / 32})]
    assert own["comparisons"][0]["measured"] == pytest.approx(6 / 32, rel=0.04)
    assert Path(own["figure"]).is_file()


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("Loose", "holds"),
        ("TooTight", "violated"),
        ("Tail", "holds"),
        ("TailTooTight", "violated"),
        ("HidesDivergence", "violated"),
        ("BelowRounding", "inconclusive"),
        ("Underflows", "inconclusive"),
        ("AlsoUnderflows", "holds"),
        ("ReachesZero", "holds"),
    ],
)
def test_the_outcome(name, outcome):
    assert finding(name).outcome == outcome


def test_a_bound_with_equality_is_not_violated_when_its_interval_misses_by_chance():
    (claim,) = select([f"{FILE}:Exact"]).values()
    claim.factor, claim.horizons = 1.0, (10,)
    measured = claim.check(1000).shown.measured
    claim.factor = (measured.low - 0.1 * (measured.value - measured.low)) / claim.check(1000).shown.bound
    found = claim.check(1000)
    assert found.shown.measured.low > found.shown.bound
    assert found.outcome == "inconclusive"


@pytest.mark.parametrize(
    ("name", "condition"), [("LongSteps", "α ≤ 1/L"), ("NeedsBoundedGradients", "g_inf is declared")]
)
def test_an_unmet_condition_is_named(name, condition):
    found = finding(name)
    assert (found.outcome, found.reason) == ("not_applicable", f"Not met: {condition}.")


def line_of(text):
    lines = FILE.read_text(encoding="utf-8").splitlines()
    return f"own_claims.py, line {next(n for n, line in enumerate(lines, start=1) if text in line)}:"


@pytest.mark.parametrize(
    ("name", "messages"),
    [
        ("WrongConstant", ["declares smoothness=0.5"]),
        ("WrongRule", [line_of("g.sine()")]),
        ("WrongName", ["Did you mean 'smoothness'", line_of("k.smothness")]),
        ("WrongMetric", ["Did you mean 'train_loss'", line_of('"train_los"')]),
        ("Averages", ["for each seed"]),
        ("Undefined", ["left is nan"]),
        ("NoReturn", ["bound gave None"]),
        ("OneHorizon", ["horizons = 100"]),
        ("OneDelta", ["Nothing reads OneDelta.delta", "did you mean 'deltas'"]),
        ("OtherWord", ["Nothing reads OtherWord.lhs", "left"]),
        ("NoSetup", ["needs setup"]),
        ("Bowl", ["is not a claim"]),
        ("Exakt", ["did you mean 'Exact'"]),
    ],
)
def test_a_fault_in_the_file_is_one_line(name, messages, tmp_path, capsys):
    assert main(["verify", f"claims={FILE}:{name}", "seeds=12", f"results={tmp_path}"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert all(message in line for message in messages), line
