"""Claims as users write them. On x²/2, SGD has E x² = r·x₁² + σ²α(1 − r)/(2 − α), with r = (1 − α)^2T."""

import numpy as np
from scipy import stats

from bench.lab import Facts, Problem
from bench.theory import Bound, Setup
from optimizers import Rule


class Plain(Rule):
    elementwise = True

    def direction(self, g):
        return g


class Misspelled(Rule):
    def direction(self, g):
        return g.sine()


class Bowl(Problem):
    dim, noise = 1, 1.0
    facts = Facts(smoothness=1, infimum=0, convex=True)

    def f(self, x):
        return (x * x).sum() / 2


class Shifted(Problem):
    start, facts = (0.0,), Facts(smoothness=1, infimum=0)

    def f(self, x):
        return ((x - 1.1) ** 2).sum() / 2


class Overstated(Bowl):
    facts = Facts(smoothness=0.5)


class Exact(Bound):
    """The mean of f, with equality."""

    setup = Setup(Bowl, {}, Plain, {"lr": 0.5})
    horizons = (2, 10)
    factor = 1.0

    def conditions(self, k):
        return k.meets("convex") | {"α ≤ 1/L": k.alpha <= 1 / k.smoothness}

    def left(self, run, k):
        return run["train_loss"] - k.infimum

    def bound(self, k):
        rest = (1 - k.alpha) ** (2 * k.steps)
        noise = k.noise_variance * k.alpha * (1 - rest) / (2 - k.alpha) / 2
        return {"start": self.factor * k.gap * rest, "noise": self.factor * noise}


class Loose(Exact):
    factor = 1.2


class TooTight(Exact):
    factor = 0.8


class Tail(Exact):
    """From the optimum, f is its mean times a χ² variable."""

    setup = Setup(Bowl, {"distance": 0}, Plain, {"lr": 0.5})
    deltas, factor = (0.5, 0.1), 1.3

    def bound(self, k):
        return sum(super().bound(k).values()) * stats.chi2.isf(k.delta, 1)


class TailTooTight(Tail):
    factor = 0.7


class LongSteps(Exact):
    def hyperparameters(self, k):
        return {"lr": k.steps / 4}


class NeedsBoundedGradients(Exact):
    def bound(self, k):
        return k.g_inf


class BelowRounding(Exact):
    """True, and 10⁻⁴⁶ at this T, where float32 stalls near 10⁻¹³."""

    setup = Setup(Shifted, {}, Plain, {"lr": 0.1})
    horizons = (500,)

    def conditions(self, k):
        return {}


class Underflows(Exact):
    """False: f falls by 4 a step, and not by 5. At T = 100 it is 10⁻⁶¹, which is 0 in float32."""

    setup = Setup(Bowl, {"noise": 0}, Plain, {"lr": 0.5})
    horizons = (100,)

    def bound(self, k):
        return k.gap / 5**k.steps


class AlsoUnderflows(Underflows):
    horizons = (5, 100)

    def bound(self, k):
        return k.gap / 3**k.steps


class ReachesZero(Underflows):
    def bound(self, k):
        return k.gap / k.steps


class OneDelta(Exact):
    delta = 0.01


class OtherWord(Exact):
    def lhs(self, run, k):
        return run["train_loss"]


class HidesDivergence(Bound):
    setup = Setup(Bowl, {}, Plain, {"lr": 1e10})
    horizons = (10,)

    def left(self, run, k):
        return np.nan_to_num(run["train_loss"])

    def bound(self, k):
        return 1


class WrongConstant(Exact):
    setup = Setup(Overstated, {}, Plain, {})


class WrongRule(Exact):
    setup = Setup(Bowl, {}, Misspelled, {})


class WrongName(Exact):
    def bound(self, k):
        return k.smothness


class WrongMetric(Exact):
    def left(self, run, k):
        return run["train_los"]


class Averages(Exact):
    def left(self, run, k):
        return run["train_loss"].mean()


class Undefined(Exact):
    def left(self, run, k):
        return np.sqrt(-run["train_loss"])


class NoReturn(Exact):
    def bound(self, k):
        k.gap / k.steps


class OneHorizon(Exact):
    horizons = 100


class NoSetup(Bound):
    pass


class Descent(Bound):
    """Ghadimi and Lan's bound for SGD."""

    setup = Setup("quadratic", {}, "sgd", {"lr": 0.5})

    def conditions(self, k):
        return {"α ≤ 1/L": k.alpha <= 1 / k.smoothness}

    def bound(self, k):
        return {"start": 2 * k.gap / (k.alpha * k.steps), "noise": k.smoothness * k.alpha * k.noise_variance}
