import pytest

from tests.store.fleet import Fleet


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path) as servers:
        yield servers
