import os

import pytest

from tests.store.fleet import Fleet


@pytest.fixture(autouse=True)
def _own_surroundings(monkeypatch):
    """No test may reach the developer's Redis, Ray or collector."""
    for name in list(os.environ):
        if name.startswith(("REACH_", "OTEL_")) or name == "RAY_ADDRESS":
            monkeypatch.delenv(name)


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path) as servers:
        yield servers
