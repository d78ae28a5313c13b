"""The gateway as a Ray actor, through its own death and that of Redis."""

import json
import os
import signal
from contextlib import suppress

import httpx
import psutil
import pytest

from benchmarks.load import free_port
from reach_fabric import App, Context
from tests.gateway.support import RunningGateway, lines_of, refusal, send, submitted
from tests.support import until
from tests.system.processes import kill, redis_pid


async def is_ready(http):
    with suppress(httpx.TransportError):
        return (await http.get("/readyz")).is_success
    return False


async def test_a_token_a_task_and_its_stream_outlive_the_gateway_and_an_outage(tmp_path):
    port = free_port()
    app = App("served", config={"gateway": {"port": port}})

    @app.agent
    async def listen(ctx: Context, first: str) -> str:
        ctx.progress("listening")
        return first + await ctx.receive()

    async with app.run(data_dir=tmp_path) as fabric:
        gate = RunningGateway(fabric, port, (tmp_path / "token").read_text().strip())
        async with gate.client() as http:
            task = await submitted(http, "listen", "a", key="k", idempotency_key="first")
            (listener,) = [
                c for c in psutil.net_connections() if c.status == "LISTEN" and c.laddr.port == port
            ]
            assert listener.laddr.ip == "127.0.0.1"
            with pytest.raises(httpx.TransportError):
                async with http.stream("GET", f"{task}/events") as stream:
                    async for line in stream.aiter_lines():
                        cursor = json.loads(line)["cursor"]
                        kill(listener.pid)
            await until(lambda: is_ready(http), timeout=60)
            assert await submitted(http, "listen", "a", key="k", idempotency_key="first") == task

            os.kill(redis := await redis_pid(fabric), signal.SIGSTOP)
            try:
                status, code = refusal(await send(http, "listen", "b", key="k", idempotency_key="second"))
                assert (status, code in ("unavailable", "unconfirmed")) == (503, True)
                assert not await is_ready(http)
            finally:
                os.kill(redis, signal.SIGCONT)
            await until(lambda: is_ready(http), timeout=60)
            await submitted(http, "listen", "b", key="k", idempotency_key="second")
            last = lines_of(await http.get(f"{task}/events", params={"after": cursor}))[-1]
            assert (last["kind"], last["data"]) == ("result", "ab")
