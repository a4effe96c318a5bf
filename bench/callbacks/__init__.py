"""The measurements as callbacks for anyone's `Trainer`. Each has `.metrics`, a dictionary."""

from bench.callbacks.adapter import MeasurementCallback
from bench.callbacks.builtin import GradientNorm, GrowthRate
from bench.callbacks.quantiles import SeedQuantiles

__all__ = ["GradientNorm", "GrowthRate", "MeasurementCallback", "SeedQuantiles"]
