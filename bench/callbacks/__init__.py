"""The measurements as callbacks for anyone's `Trainer`. Each has `.metrics`, a dictionary."""

from bench.callbacks.adapter import MeasurementCallback
from bench.callbacks.builtin import (
    Assumptions,
    GradientNoise,
    GradientNorm,
    GrowthRate,
    Sharpness,
    Smoothness,
)
from bench.callbacks.quantiles import SeedQuantiles

__all__ = [
    "Assumptions",
    "GradientNoise",
    "GradientNorm",
    "GrowthRate",
    "MeasurementCallback",
    "SeedQuantiles",
    "Sharpness",
    "Smoothness",
]
