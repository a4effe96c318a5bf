import sys

import pytest

from optimizers import registry


@pytest.fixture(autouse=True)
def _forget_plugins(monkeypatch):
    monkeypatch.setattr(registry, "registered", dict(registry.registered))
    monkeypatch.setattr(sys, "path", list(sys.path))
