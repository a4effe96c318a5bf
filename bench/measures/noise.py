"""The noise g − ∇f along the path: its largest variance and its tail, and whether g_t is unbiased."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.errors import RunWarning
from bench.measures.measurement import Measurement, Move, Step, Subject, Values
from bench.metrics import MORE_PROBES, Metric, with_ends
from bench.norms import squared_norm
from bench.probes.estimate import Key
from bench.probes.moments import LAG
from bench.probes.prober import Probe
from bench.probes.readings import SKETCH_SIZE, sketch
from bench.probes.vectors import RESOLVED, dot, flat, norm
from bench.schedules import is_spaced
from bench.stats.covariance import top_variance
from bench.stats.intervals import Bracket, ratio_of_sums
from bench.stats.tails import FEWEST_SAMPLES, survival, tail_index
from optimizers.torch_private import foreach_copy_

MOST_RECORDS = 2048  # beyond which every other is dropped
TAIL_POINTS = 200
USUAL_SAMPLES = 128  # of a model that is cheap enough to get draws of its own


class GradientNoise(Measurement):
    """Keeps samples of the noise, each folded into a short vector, and the products of g_t with ∇f.

    Where ∇f is not known, (g − g′) / √2 of two draws stands for g − ∇f. It has the same covariance and the
    same tail index. The default probes of a short run are too few, so a cheap model gets draws of its own.
    """

    metrics = (
        *with_ends(Metric("noise_top_variance", "noise variance in its top direction")),
        *with_ends(Metric("noise_tail_index", "tail index of the noise", ".3g", larger_is_worse=False)),
        *with_ends(Metric("gradient_alignment", "alignment of g with ∇f", ".3f", larger_is_worse=False)),
    )
    needs_unclipped = True
    transient = ("_trained", "_latest", "_total", "_unpaired", "_squares", "_samples")

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        subject.require_landscape(self)
        # Of each probe: 1 / its chance, ⟨g_t, ∇f⟩, ‖∇f‖², and its noises' norms and sketches.
        self.records: list[dict[str, Any]] = []
        self.seen, self.stride = 0, 1  # one in `stride` of the probes seen is kept
        self.own_samples: int | None = None  # at evenly spaced steps, in place of the probes' draws
        self.last = 0  # the latest of those steps
        self.found: Values = {}
        self.reasons: list[str] = []
        self._trained: list[tuple[list[Tensor], Tensor]] = []  # the last steps' gradients, and ‖g_t‖²
        self._latest = 0  # the last of those steps
        self._total: Tensor | None  # of the present probe's draws
        self._unpaired: Tensor | None
        self._forget_draws()

    @classmethod
    def entries_kept(cls, steps: int, dimension: int) -> int:
        return min(steps, MOST_RECORDS) * min(dimension, SKETCH_SIZE)

    def before_step(self, t: int) -> None:
        if self.subject.problem:
            return
        prober, steps = self.subject.probes, self.subject.steps
        if self.own_samples is None:
            with prober.probing():
                self.own_samples = self._affordable_samples()
        if self.own_samples and is_spaced(t, steps, min(steps, self.own_samples)):
            self._forget_draws()  # a step that fp16 skipped comes again
            with prober.probing():
                for index in range(2 * math.ceil(self.own_samples / steps)):
                    if math.isfinite(norm(vector := prober.landscape.gradient([("noise", t, index)]))):
                        self._add_draw(vector)

    def _affordable_samples(self) -> int:
        """Returns how many samples to draw beyond the budget, or 0 if the probes serve."""
        prober = self.subject.probes
        budget = prober.survey.budget
        if budget.strata or budget.error or prober.has_exact_gradient():
            return 0
        samples = min(USUAL_SAMPLES, prober.landscape.free_draws() // 2)
        return samples if samples > max(FEWEST_SAMPLES, budget.minibatches / 2) else 0

    def observe(self, step: Step) -> None:
        """Keeps g_t until its step is judged. A checkpoint follows the judging, and so need not hold it."""
        if self.subject.problem:
            return
        gradients = step.unclipped or step.gradients
        if len(self._trained) < LAG:
            copies = [torch.empty_like(g) for g in gradients]
        else:
            copies = self._trained.pop(0)[0]
        foreach_copy_(copies, gradients)
        self._trained.append((copies, step.sq_norm.clone()))

    def after_step(self, t: int) -> None:
        self._latest = t
        if self.own_samples and self._squares:
            self._record_draws(t, t - self.last)
            self.last = t

    def on_move(self, t: int, move: Move) -> None:
        if self._takes_next():
            true, noise = move.true_gradient, move.gradient - move.true_gradient
            products = [(each.double() * true).sum(dim=1).cpu() for each in (move.gradient, true)]
            self._record(1.0, products, [_sample(noise, noise.double().norm(dim=1).cpu())])

    def on_draw(self, t: int, key: Key, gradient: list[Tensor]) -> None:
        if not self.own_samples:
            self._add_draw(flat(gradient))

    def _add_draw(self, vector: Tensor) -> None:
        self._squares.append(float(squared_norm([vector])))
        self._total = vector.clone() if self._total is None else self._total.add_(vector)
        if self._unpaired is None:
            self._unpaired = vector
        else:
            noise, self._unpaired = vector.sub_(self._unpaired).div_(math.sqrt(2)), None
            self._samples.append(self._model_sample(noise))

    def on_probe(self, t: int, probes: list[Probe]) -> None:
        if not self.own_samples:
            self._record_draws(t, 1 / probes[0].chance, self.subject.probes.visit_gradient)

    def _record_draws(self, t: int, weight: float, exact: list[Tensor] | None = None) -> None:
        """Records step t, which stands for `weight` steps, from its draws or from ∇f and fresh ones."""
        prober, total, squares, samples = self.subject.probes, self._total, self._squares, self._samples
        self._forget_draws()
        if not self._takes_next():
            return
        if exact is not None:
            true = flat(exact)
            sq_norm = norm(true) ** 2
            for index in range(prober.visit.draws):
                noise = prober.landscape.gradient([("noise", t, index)]).sub_(true)
                if math.isfinite(norm(noise)):
                    samples.append(self._model_sample(noise))
        elif total is not None and (draws := len(squares)) > 1:
            sq_norm = (norm(total) ** 2 - sum(squares)) / (draws * (draws - 1))
            true = total.div_(draws)
        else:
            return
        products = torch.tensor([self._product_with_step(t, true), sq_norm], dtype=torch.float64)
        self._record(weight, list(products), samples)

    def _model_sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        return _sample(self.subject.probes.landscape.with_frozen(noise), squared_norm([noise]).sqrt().cpu())

    def _product_with_step(self, t: int, vector: Tensor) -> float:
        """Returns ⟨g_t, vector⟩, with g_t brought back to its length before clipping."""
        gradients, sq_norm = self._trained[t - self._latest - 1]
        pairs = zip(gradients, self.subject.weights.values(), strict=True)
        clipped = flat([g for g, x in pairs if x.requires_grad])
        return dot(clipped, vector) * math.sqrt(sq_norm) / size if (size := norm(clipped)) else 0.0

    def _forget_draws(self) -> None:
        self._total = self._unpaired = None
        self._squares: list[float] = []
        self._samples: list[tuple[Tensor, Tensor]] = []

    def _takes_next(self) -> bool:
        self.seen += 1
        return (self.seen - 1) % self.stride == 0

    def _record(self, weight: float, products: list[Tensor], samples: list[tuple[Tensor, Tensor]]) -> None:
        self.records.append({"weight": weight, "products": torch.stack(products, dim=-1), "samples": samples})
        if len(self.records) > MOST_RECORDS:
            self.records, self.stride = self.records[::2], 2 * self.stride

    def finish(self) -> None:
        self._trained = []
        if not any(record["samples"] for record in self.records):
            self.reasons = ["The noise was not measured: no step was probed. Take more steps."]
            return
        each_seed = list(self._brackets())
        found = [_as_metrics(brackets) for brackets in each_seed]
        names = [metric.name for metric in self.metrics]
        of_batch = {name: [one.get(name, _absent(name, one)) for one in found] for name in names}
        self.found = of_batch if self.subject.seeds else found[0]
        fix = "Take more steps" if self.subject.seeds else f"Run with {MORE_PROBES}"
        doubts = ((name, one.doubt) for brackets in each_seed for name, one in brackets.items() if one.doubt)
        self.reasons = [f"There is no {name}: {doubt}. {fix}." for name, doubt in dict.fromkeys(doubts)]
        for line in self.reasons if self.subject.seeds else []:  # a batch's summary has no details
            warnings.warn(line, RunWarning, stacklevel=1)

    def _brackets(self) -> Iterator[dict[str, Bracket]]:
        """Yields each seed's estimates, of which a seed that diverged has none."""
        norms, weights = self._norms()
        sketches = np.stack([short for record in self.records for _, short in record["samples"]], axis=-2)
        products = np.stack([record["weight"] * record["products"] for record in self.records], axis=-1)
        squares = np.max([record["products"][..., 1].numpy() for record in self.records], axis=0, initial=0)
        rounding = RESOLVED * torch.finfo(next(iter(self.subject.weights.values())).dtype).eps * squares**0.5
        distortion = 1 / SKETCH_SIZE if sketches.shape[-1] == SKETCH_SIZE else 0.0
        for seed in np.ndindex(self.subject.seeds):
            if not (np.isfinite(norms[seed]).all() and np.isfinite(products[seed]).all()):
                yield {}
                continue
            is_noisy = norms[seed].max() > rounding[seed]  # a full batch differs by the order of its sums
            yield {
                "noise_top_variance": top_variance(sketches[seed], weights, distortion),
                "noise_tail_index": tail_index(norms[seed], weights) if is_noisy else Bracket(low=0.0),
                "gradient_alignment": ratio_of_sums(*products[seed]),
            }

    def _norms(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the noises' norms along the last axis, and their weights, which share their probe's."""
        samples = [(size, record) for record in self.records for size, _ in record["samples"]]
        weights = [record["weight"] / len(record["samples"]) for _, record in samples]
        return np.stack([size for size, _ in samples], axis=-1), np.array(weights)

    def results(self, t: int) -> Values:
        return self.found

    def details(self, t: int) -> dict[str, Any]:
        has_tail = any(record["samples"] for record in self.records)
        tail = {"noise_tail": survival(*self._norms(), TAIL_POINTS)} if has_tail else {}
        return tail | {"warnings": self.reasons}


def _sample(noise: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """Returns a noise's norm and its sketch, on the host."""
    return size, (sketch(noise) if noise.shape[-1] > SKETCH_SIZE else noise).float().cpu()


def _as_metrics(brackets: dict[str, Bracket]) -> dict[str, float]:
    return {
        name + end: value
        for name, bracket in brackets.items()
        for end, value in zip(("", "_low", "_high"), bracket[:3], strict=True)
        if value is not None
    }


def _absent(name: str, found: dict[str, float]) -> float:
    """Returns what stands for a missing value in a batch of seeds. A light tail has an infinite index."""
    return math.inf if name.startswith("noise_tail_index") and "noise_tail_index_low" in found else math.nan
