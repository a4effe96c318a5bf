"""The processes that make runs: workers, ranks, and the signals that stop them."""
