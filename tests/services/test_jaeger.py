"""Traces as a real Jaeger holds them."""

import psutil
import pytest

from tests.jaeger import read_trace, running_jaeger, search


@pytest.fixture(scope="module")
def jaeger():
    with running_jaeger() as running:
        yield running


def test_every_port_of_jaeger_is_on_loopback(jaeger):
    sockets = psutil.Process(jaeger.pid).net_connections("inet")
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}


def test_an_unknown_trace_is_not_found(jaeger):
    assert read_trace(jaeger.ui, "ab" * 16) is None
    assert search(jaeger.ui, "nobody", {"reach.key": "a"}) == []
