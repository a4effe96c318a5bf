"""The norm that trainers log: that of each step's own minibatch gradient, before clipping."""

from bench.measures.measurement import Measurement, Step, Subject, Values
from bench.metrics import Metric


class MinibatchNorm(Measurement):
    metrics = (
        Metric("avg_sq_minibatch_grad_norm", "average squared minibatch norm"),
        Metric("clipped_fraction", "clipped steps", ".1%"),
    )
    traceable = True

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self.total, self.clipped = subject.zeros(), subject.zeros()  # Σ ‖g_t‖², and the clipped steps
        self.last_point, self.total_then = 0, subject.zeros()  # of the history's curve

    def observe(self, step: Step) -> None:
        self.total.add_(step.sq_norm)
        if step.was_clipped is not None:
            self.clipped.add_(step.was_clipped)

    def history(self, t: int, is_curve_point: bool, is_last: bool) -> Values:
        if not is_curve_point:
            return {}
        mean = (self.total - self.total_then) / (t - self.last_point)
        self.last_point, self.total_then = t, self.total.clone()
        return {"sq_minibatch_grad_norm": mean}

    def results(self, t: int) -> Values:
        return {"avg_sq_minibatch_grad_norm": self.total / t, "clipped_fraction": self.clipped / t}
