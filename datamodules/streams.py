"""Random streams keyed by what they are for, so that there is no random state to save or to disturb."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, *position: int) -> np.random.Generator:
    """Unlike `seed + epoch`, no two keys share a stream."""
    key = (zlib.crc32(purpose.encode()), *position)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
