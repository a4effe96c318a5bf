"""The global random generators."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch


def seed_globals(rng: np.random.Generator, device: torch.device) -> None:
    """Seeds the generators that dropout, transforms and optimizers use without being handed one."""
    seed = int(rng.integers(2**63))
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        default_generator(device).manual_seed(seed)


@contextlib.contextmanager
def forked_globals(device: torch.device) -> Iterator[None]:
    """Puts the global generators back as they were after the block."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def default_generator(device: torch.device) -> torch.Generator:
    return (
        torch.cuda.default_generators[device.index or 0] if device.type == "cuda" else torch.default_generator
    )
