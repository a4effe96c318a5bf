"""The measurements, a class each. Neural runs, batches of seeds and the callbacks all use these."""

from bench.measures.measurement import Measurement, Step, Subject
from bench.metrics import Metric

__all__ = ["Measurement", "Metric", "Step", "Subject"]
