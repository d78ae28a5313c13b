import ssl
from types import SimpleNamespace

import pytest
import trustme

from reach_fabric.adapters.channels.registry import plan_channels
from reach_fabric.adapters.config_file import load_config
from tests.servers import HOST


@pytest.fixture
async def open_channel():
    """Builds a channel named `out` from a config entry, and closes it after the test."""
    opened = []

    def build(**entry):
        plan = plan_channels(load_config({"channels": {"out": entry}}), {})["out"]
        opened.append(plan.adapter(plan.name, plan.settings))
        return opened[-1]

    yield build
    for channel in opened:
        await channel.aclose()


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A loopback server's SSL context, and the file that makes a client trust it."""
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(HOST).configure_cert(context)
    ca_file = tmp_path_factory.mktemp("tls") / "ca.pem"
    authority.cert_pem.write_to_path(ca_file)
    return SimpleNamespace(context=context, ca_file=str(ca_file))
