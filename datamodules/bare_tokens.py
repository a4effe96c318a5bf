"""Checks that a file with no header holds little-endian 16-bit tokens, which only its content can show."""

from pathlib import Path

import numpy as np

from datamodules.errors import DataError

SAMPLE_BYTES = 1 << 18
FEWEST_TOKENS = 64  # from which a pattern is no accident
SIGNATURES = {
    b"\x93NUMPY": "numpy.save's format",
    b"PK\x03\x04": "the zip format, as torch.save and numpy.savez write it",
    b"\x1f\x8b\x08\x00": "gzip's format",
    b"\x1f\x8b\x08\x08": "gzip's format",
}


def check_bare(path: Path, file_bytes: int) -> None:
    """Refuses a file whose start shows that it holds something else."""
    with path.open("rb") as file:
        sample = file.read(SAMPLE_BYTES)
    for form in (form for signature, form in SIGNATURES.items() if sample.startswith(signature)):
        raise DataError(f"{path} is in {form}; write its 16-bit tokens with tofile")
    if file_bytes % 2:
        raise DataError(f"{path} has an odd number of bytes, so it is not 16-bit tokens; write it again")
    tokens = np.frombuffer(sample, "<u2")
    if len(tokens) < FEWEST_TOKENS:
        return
    faults = {
        "numbers of more than 16 bits": _are_halves,
        "8-bit numbers or text": _are_pairs_of_bytes,
        "big-endian numbers": _are_swapped,
    }
    for content in (content for content, is_held in faults.items() if is_held(tokens)):
        raise DataError(f"{path} holds {content}; save its tokens with astype('<u2').tofile")


def _are_halves(tokens: np.ndarray) -> bool:
    """Whether every second one is all but zero, as a wider number's upper half is, in either byte order."""
    little, big = (tokens[1::2], tokens[::2]), (tokens[::2].byteswap(), tokens[1::2].byteswap())
    return any(upper.max() < min(4, lower.max()) for upper, lower in (little, big))


def _are_pairs_of_bytes(tokens: np.ndarray) -> bool:
    """Whether the low and the high bytes follow one distribution, which is not the uniform one.

    Those of real tokens are further from each other than their mixture is from uniform, whatever the
    vocabulary. A token of two equal bytes tells nothing, and may be padding that fills most of the file.
    """
    telling = tokens[tokens != tokens.byteswap()]
    low, high = _byte_counts(telling)
    apart, uneven = np.abs(low - high).sum(), np.abs((low + high) / 2 - len(telling) / 256).sum()
    return len(telling) >= FEWEST_TOKENS and bool(apart < uneven / 2)


def _are_swapped(tokens: np.ndarray) -> bool:
    """Whether the high bytes are the more varied and far the larger, as the low bytes of real tokens are."""
    (low, high), values = _byte_counts(tokens), np.arange(256)
    return bool(np.count_nonzero(high) > np.count_nonzero(low) and high @ values > 3 * (low @ values))


def _byte_counts(tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns how often each value is a token's low byte, and how often its high byte."""
    return np.bincount(tokens & 255, minlength=256), np.bincount(tokens >> 8, minlength=256)
