"""Models with their data and loss."""

from bench.tasks.task import Task

__all__ = ["Task"]
