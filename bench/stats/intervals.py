"""The 95% interval of an estimate whose true value cannot be negative."""

from typing import Any

import numpy as np
from scipy.special import stdtrit


def interval(value: Any, error: Any, freedom: float) -> tuple[Any, Any]:
    """Returns the two ends, given the standard error and its degrees of freedom. It also takes arrays.

    A sum of squared norms is skewed: a sample that reads low also reads a small error. So the upper arm
    is the longer one, by up to twice where the value cannot be told from zero.
    """
    arm, centre = stdtrit(freedom, 0.975) * error, np.maximum(value, 0)
    relative = arm / np.maximum(np.maximum(centre, arm), np.finfo(float).tiny)
    return np.maximum(value - arm, 0), centre + arm * (1 + relative)
