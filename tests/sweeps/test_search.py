"""The tuning protocol, on landscapes whose best point is known."""

import math
import random

import pytest

from bench.sweeps.search import DIVERGED, LEAST_TRIALS, Search, budget
from bench.sweeps.space import Range, Space

LR, MOMENTUM = "optimizer.lr", "optimizer.momentum"
RANGES = {LR: Range("log", [1e-10, 1e8]), MOMENTUM: Range("log_complement", [0, 0.99])}
SPACE = Space(RANGES, {LR: "step_size", MOMENTUM: "momentum"}, [])


def searched(loss, trials=20, method="full", space=SPACE, repeated=None):
    """Returns the search, and the share of a run that each trial took, and each finalist's two repeats."""
    search, shares = Search(space, trials, method), {}
    rounds, scores = search.rounds(), None
    try:
        while wanted := rounds.send(scores):
            for key in ((str(point), wanted.is_repeat) for point in wanted.points):
                shares[key] = max(wanted.share * (2 if wanted.is_repeat else 1), shares.get(key, 0))
            score = repeated if repeated and wanted.is_repeat else loss
            scores = [(value := score(point, wanted.share), value) for point in wanted.points]
    except StopIteration:
        return search, shares


def valley(best):
    """The decades from the best step size, and divergence at 20 times that."""
    return lambda point, _: abs(math.log10(point[LR] / best)) if point[LR] < 20 * best else math.inf


@pytest.mark.parametrize("method", ["full", "halving"])
def test_the_step_size_is_found_wherever_it_lies(method):
    draw = random.Random(0)
    for best in (1e-5, 1e3, 3e-7, 2e4, *(10 ** draw.uniform(-5, 3) for _ in range(200))):
        search, _ = searched(valley(best), method=method)
        assert len({str(point) for point in search.points}) == len(search.points) == 20
        assert search.winner[LR] == pytest.approx(best, rel=0.25)
        assert LR not in search.edges()


def test_the_least_budget_finds_the_power_of_ten():
    for exponent in range(-5, 4):
        search, _ = searched(valley(10.0**exponent), LEAST_TRIALS)
        assert search.winner == {LR: float(f"1e{exponent}"), MOMENTUM: 0.5}


def test_the_range_moves_after_a_winner_at_its_edge():
    """More momentum is better here, and wants a far smaller step than the first rounds found."""

    def loss(point, _):
        return (
            abs(math.log10(point[LR] / (4 * (1 - point[MOMENTUM]) ** 2))) / 4
            + math.log(1 - point[MOMENTUM]) / 2
        )

    search, _ = searched(loss, 60)
    assert min(zip(search.scores[:6], (point[LR] for point in search.points), strict=False))[1] == 1
    assert search.winner[LR] < 1 / 5


@pytest.mark.parametrize("method", ["full", "halving"])
def test_a_larger_budget_keeps_every_trial(method):
    longest = searched(valley(0.03), 70, method)[0].points
    for trials in range(LEAST_TRIALS, 70):
        assert searched(valley(0.03), trials, method)[0].points == longest[:trials]


def test_a_search_in_which_all_diverges_gives_up_at_tiny_steps():
    search, _ = searched(lambda *_: math.inf)
    assert [point[LR] for point in search.points] == [1e-4, 1e-2, 1, 100, 1e-6, 1e-8]
    assert (search.winner, search.winning_score) == (None, DIVERGED)


def test_a_step_size_without_effect_leaves_the_budget_to_the_rest():
    search, _ = searched(lambda point, _: point[MOMENTUM])
    assert search.no_effect == [LR]
    assert len({point[MOMENTUM] for point in search.points[4:]}) == 16
    assert LR not in search.edges()


def test_the_step_size_stays_within_the_optimizers_limits():
    for low, high in ((1e-10, 0.5), (0.2, 0.5)):
        search, _ = searched(
            valley(50), space=Space(RANGES | {LR: Range("log", [low, high])}, SPACE.roles, [])
        )
        assert len(search.points) == 20
        assert all(low < point[LR] < high for point in search.points)


def test_halving_takes_a_third_of_the_steps_or_less():
    """20 trials to a quarter, 3 of them there twice more and then to a half, and 1 to the end."""
    for method, runs in (("halving", 20 / 4 + 6 / 4 + 3 / 4 + 1 / 2), ("full", 20 + 6)):
        _, shares = searched(valley(0.03), method=method)
        assert sum(shares.values()) == runs == budget(20, method, 1, lambda share: int(100 * share)) / 100
    for trials in range(12, 200):
        halved, full = (budget(trials, method, 1, lambda share: 4 * share) for method in ("halving", "full"))
        assert halved <= full / 3


@pytest.mark.parametrize("method", ["full", "halving"])
@pytest.mark.parametrize(
    ("elsewhere", "winner"),
    [
        ({0: 1.4}, 0),  # a mean of 0.93 over three seeds, against 1
        ({0: 1.6}, 1),
        ({0: 9, 1: 9}, 2),
        ({0: math.inf, 1: 99}, 2),
        (dict.fromkeys(range(4), math.inf), 4),
        (dict.fromkeys(range(20), math.inf), 0),
    ],
)
def test_a_trial_that_is_best_on_one_seed_alone_does_not_win(method, elsewhere, winner):
    space = Space({"n": Range("choice", list(range(20)))}, {}, [])
    search, _ = searched(
        lambda point, _: point["n"],
        method=method,
        space=space,
        repeated=lambda point, _: elsewhere.get(point["n"], point["n"]),
    )
    assert (search.winner, search.winning_score) == ({"n": winner}, (winner, winner))


def test_halving_goes_by_the_later_rung():
    """The trial that is second after a quarter is first after a half."""
    space = Space({"n": Range("choice", list(range(20)))}, {}, [])
    search, _ = searched(lambda point, share: abs(point["n"] - (share > 0.25)), method="halving", space=space)
    assert search.winner == {"n": 1}


def test_halving_takes_the_next_best_after_a_late_divergence():
    space = Space({"n": Range("choice", list(range(20)))}, {}, [])

    def loss(point, share):
        return math.inf if share == 1 and point["n"] < 6 else point["n"]

    assert searched(loss, method="halving", space=space)[0].winner == {"n": 6}


@pytest.mark.parametrize(
    ("span", "middle"),
    [
        (Range("log", [1e-4, 1]), 0.01),
        (Range("linear", [0, 0.9]), 0.45),
        (Range("log_complement", [0.9, 0.999]), 0.99),
        (Range("linear", [0.99990, 0.99998]), 0.99994),
        (Range("choice", ["a", "b", "c"]), "b"),
        (Range("log", [2, 50], is_whole=True), 10),
    ],
)
def test_the_middle_of_each_form(span, middle):
    assert span.at(0.5) == middle
