"""What `app.test` promises a user's tests."""

import subprocess
import sys
import textwrap

import pytest

from reach_fabric import App, ConfigError, Delivery
from tests.servers import closed_port, http_server
from tests.support import failure_of, forever, make_app


async def test_it_reaches_no_real_channel_store_or_collector(reach, monkeypatch):
    own_sends = []
    async with http_server() as server:
        with closed_port() as port:
            monkeypatch.setenv("REACH_REDIS_URL", f"redis://127.0.0.1:{port}")
            monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
            monkeypatch.setenv("ADDRESS", "real")
            config = {
                "channels": {"hook": {"type": "webhook", "url": server.url, "secret": "${UNSET}"}},
                "people": {"ed": {"addresses": {"hook": "${ADDRESS}"}, "timezone": "${UNSET}"}},
            }
            app = App("test", config=config)

            @app.channel
            async def pager(delivery: Delivery) -> None:
                own_sends.append(delivery)

            async with app.test() as fabric:
                await fabric.ask("person:ed", "one")
                await fabric.ask("channel:pager", "two")
    assert [(sent.channel, sent.address) for sent in fabric.sent] == [("hook", "${ADDRESS}"), ("pager", None)]
    assert server.received.empty() and not own_sends


async def test_a_stand_in_is_held_to_the_types_of_the_agent_it_replaces(reach):
    app = make_app()

    @app.agent
    async def model(ctx, prompt: str) -> int:
        raise AssertionError("the real one was called")

    fabric = await reach(app, replace={model: lambda ctx, prompt: len(prompt) or "none"})
    assert await fabric.ask(model, "four") == 4
    assert "the result of model" in str(await failure_of(fabric.ask(model, "")))
    with pytest.raises(ConfigError, match="Did you mean 'model'"):
        await reach(app, replace={"modle": print})


async def test_settling_names_the_agent_that_is_still_working(reach):
    app = make_app()

    @app.agent
    async def stuck(ctx, _: None) -> None:
        await forever()

    fabric = await reach(app)
    await fabric.tell(stuck, None)
    with pytest.raises(TimeoutError, match="stuck"):
        await fabric.settle(timeout=0.1)


def test_a_users_test_gets_the_fixture_and_imports_no_ray(tmp_path):
    source = """
        import sys
        import pytest
        from reach_fabric import App

        app = App("mine")

        @app.agent
        async def double(ctx, number: int) -> int:
            return number * 2

        @pytest.mark.asyncio
        async def test_double(reach):
            assert await (await reach(app)).ask(double, 2) == 4
            assert "ray" not in sys.modules
    """
    (tmp_path / "test_mine.py").write_text(textwrap.dedent(source))
    run = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in run.stdout, run.stdout
    assert not (tmp_path / ".reach").exists()
