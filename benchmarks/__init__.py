"""Timings, never run by the tests. docs/performance.md has their results."""
