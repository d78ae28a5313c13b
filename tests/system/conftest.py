import asyncio

import pytest

from reach_fabric.actors.ray_runtime import runtime


@pytest.fixture(scope="module")
def shared_ray():
    """One local Ray for all the runs of a module, since starting it takes longer than most tests."""
    with asyncio.Runner() as runner:
        using = runtime.use(None)
        runner.run(using.__aenter__())
        yield
        runner.run(using.__aexit__(None, None, None))


@pytest.fixture
def run(shared_ray, tmp_path):
    return lambda app: app.run(data_dir=tmp_path / "data")
