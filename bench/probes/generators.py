"""The random generators that a task holds itself, which are seeded for each step as the global ones are."""

import contextlib
import gc
import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from lightning import Trainer

from bench.seeding import seed_globals
from optimizers.variables import Snapshot, is_own, names_in, packages_of

Generator = np.random.BitGenerator | np.random.RandomState | random.Random | torch.Generator
NOT_SEARCHED = (
    str,
    bytes,
    int,
    float,
    set,
    frozenset,
    np.ndarray,
    torch.Tensor,
    random.SystemRandom,
    Trainer,
    torch.optim.Optimizer,
)
MOST_ITEMS = 1000  # that are searched in one list or dictionary, which may be a whole data set


def own_generators(*owners: Any) -> list[Generator]:
    """Returns the generators that `owners` hold, or that their code names, in an order that never varies."""
    shared = [random.seed.__self__, np.random.get_bit_generator(), np.random.rand.__self__]  # type: ignore[attr-defined]
    seen = {id(one): one for one in [*shared, torch.default_generator, *torch.cuda.default_generators]}
    found, waiting, packages = [], list(owners), packages_of(owners)
    while waiting:
        value = waiting.pop()
        if id(value) not in seen and not issubclass(type(value), NOT_SEARCHED):
            seen[id(value)] = value
            if issubclass(type(value), Generator):
                found.append(value)
            else:
                waiting.extend(_held_by(value, packages))
    return found


def _held_by(value: Any, packages: frozenset[str]) -> Iterable[Any]:
    """Returns what a value refers to. The variables of a library's modules and classes are not the task's."""
    kind = type(value)
    if kind is np.random.Generator:
        return [value.bit_generator]
    if kind in (list, tuple, dict):
        return itertools.islice(value.values() if kind is dict else value, MOST_ITEMS)
    if kind is FunctionType:
        names = names_in(value.__code__) if is_own(value.__globals__.get("__name__"), packages) else []
        return [
            value.__closure__,
            value.__defaults__,
            value.__kwdefaults__,
            *map(value.__globals__.get, names),
        ]
    if issubclass(kind, type):
        return [*vars(value).values(), *value.__bases__] if is_own(value.__module__, packages) else []
    if issubclass(kind, ModuleType):
        return list(vars(value).values()) if is_own(vars(value).get("__name__"), packages) else []
    return [kind, *gc.get_referents(value)]


def seed_all(rng: np.random.Generator, device: torch.device, own: Sequence[Generator]) -> None:
    """Seeds the global generators, and gives each of a task's `own` a stream of its own."""
    seed_globals(rng, device)
    for generator in own:
        seed = int(rng.integers(2**63))
        if isinstance(generator, torch.Generator):
            generator.manual_seed(seed)
        elif isinstance(generator, random.Random):
            generator.seed(seed)
        elif isinstance(generator, np.random.RandomState):
            bits = getattr(np.random, generator.get_state(legacy=False)["bit_generator"])
            generator.set_state(np.random.RandomState(bits(seed)).get_state(legacy=False))
        else:
            generator.state = type(generator)(seed).state


@contextlib.contextmanager
def forked(own: Sequence[Generator]) -> Iterator[None]:
    """Puts the generators back as they were after the block."""
    with contextlib.ExitStack() as stack:
        for generator in own:
            if isinstance(generator, torch.Generator):
                stack.callback(generator.set_state, generator.get_state())
            elif isinstance(generator, random.Random):
                stack.callback(generator.setstate, generator.getstate())
            elif isinstance(generator, np.random.RandomState):
                stack.callback(generator.set_state, generator.get_state(legacy=False))
            else:
                stack.callback(setattr, generator, "state", generator.state)
        yield


class TaskVariables:
    """Keeps passes that are no part of training from moving what a task and its data hold."""

    def __init__(self, own: list[Generator], task: torch.nn.Module, data: Any) -> None:
        self._own, self._roots = own, {"task": task, "data": data}
        self._snapshot: Snapshot | None = None

    @contextlib.contextmanager
    def guarded(self, undoes_all: bool = False) -> Iterator[None]:
        """Adds to `own`, during the block, the generators that training has made, and then puts those back.

        No step seeds them: they run on as in a plain loop. If the block itself makes one, or with
        `undoes_all`, all of the variables are put back, so that training finds none that it has not made.
        """
        if type(self._roots["task"]).__module__.startswith("bench."):  # no code of the user's runs
            yield
            return
        own, known, latest, self._snapshot = self._own, len(self._own), self._snapshot, None
        before = latest.retaken() if latest else Snapshot(self._roots)  # a block within takes its own
        own += [each for each in own_generators(*self._roots.values()) if each not in own]
        try:
            with forked(own[known:]):
                yield
        finally:
            if undoes_all or any(each not in own for each in own_generators(*self._roots.values())):
                before.restore()
            del own[known:]
            self._snapshot = before
