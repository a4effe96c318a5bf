"""Statistics over seeds, as pure functions of arrays. Larger is worse, and NaN is worst."""

from bench.stats.comparisons import (
    Comparison,
    compare,
    compare_tails,
    holm,
    predicted_win_rate,
    seeds_for_difference,
    seeds_for_win_rate,
)
from bench.stats.profiles import performance_profile, performance_ratios, profile_score, time_to_target
from bench.stats.quantiles import Quantile, median, quantile, quantile_interval, seeds_for_quantile
from bench.stats.sequential import seeds_to_decide, sequential_interval, sequential_p_value
from bench.stats.tuning import StepSizeRange, expected_best, step_size_range, trial_score

__all__ = [
    "Comparison",
    "Quantile",
    "StepSizeRange",
    "compare",
    "compare_tails",
    "expected_best",
    "holm",
    "median",
    "performance_profile",
    "performance_ratios",
    "predicted_win_rate",
    "profile_score",
    "quantile",
    "quantile_interval",
    "seeds_for_difference",
    "seeds_for_quantile",
    "seeds_for_win_rate",
    "seeds_to_decide",
    "sequential_interval",
    "sequential_p_value",
    "step_size_range",
    "time_to_target",
    "trial_score",
]
