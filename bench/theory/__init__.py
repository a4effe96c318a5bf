"""Theorems as checks: each holds a claim's own left-hand side against its bound."""

from bench.theory.bound import Bound
from bench.theory.claim import Claim
from bench.theory.setups import Setup

__all__ = ["Bound", "Claim", "Setup"]
