import pytest_asyncio

from tests.gateway import shop
from tests.gateway.support import running_gateway


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def gate():
    """For a module marked `pytest.mark.asyncio(loop_scope="module")`."""
    async with running_gateway(shop.app) as running:
        yield running


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def http(gate):
    async with gate.client() as client:
        yield client
