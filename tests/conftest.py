import os

import pytest


@pytest.fixture(autouse=True)
def _own_surroundings(monkeypatch):
    """No test may reach the developer's Redis, Ray or collector."""
    for name in list(os.environ):
        if name.startswith(("REACH_", "OTEL_")) or name == "RAY_ADDRESS":
            monkeypatch.delenv(name)
