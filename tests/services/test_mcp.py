"""MCP both ways on real actors, which are killed in the middle of calls."""

import asyncio
import os
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import psutil
import pytest
from mcp import MCPError
from opentelemetry import trace

from benchmarks.load import free_port
from reach_fabric import App
from tests.mcp.support import WORKSHOP, http_client, let_go, lines, stdio_client, text_of
from tests.otlp import spans_of
from tests.support import failure_of, until
from tests.system.conftest import run, shared_ray  # noqa: F401
from tests.system.processes import is_running, kill, pids_of, started
from tests.system.test_tracing import CALLERS_SPAN, collector, lineage  # noqa: F401


def listener_on(port):
    listening = (link for link in psutil.net_connections() if link.status == psutil.CONN_LISTEN)
    return next((link.pid for link in listening if link.laddr.port == port), None)


def ours(pid):
    assert pid in {child.pid for child in psutil.Process().children(recursive=True)}
    return pid


def commands():
    return [child for child in psutil.Process().children() if child.cmdline()[2:3] == ["mcp"]]


@pytest.mark.timeout(240)
async def test_the_official_client_drives_both_transports_across_deaths(run, collector, tmp_path):  # noqa: F811
    port = free_port()
    config = {"gateway": {"port": port}, "channels": {"inbox": {"type": "inbox"}}, "people": {"editor": {}}}
    app = App("served", config={**config, "policy": {"quiet_hours": False, "storms": False}})

    @app.agent
    async def fragile(ctx, flag: str) -> int:
        ctx.progress(str(os.getpid()))
        while not Path(flag).exists():
            await asyncio.sleep(0.01)
        return ctx.attempt

    async with run(app) as fabric:
        token = (tmp_path / "data" / "token").read_text().strip()
        doors = {
            "http": lambda: http_client(f"http://127.0.0.1:{port}", token),
            "stdio": lambda: stdio_client(fabric),
        }
        for door, connect in doors.items():
            notes, flag = asyncio.Queue(), tmp_path / door
            question = {"person": "editor", "question": f"Publish by {door}?", "choices": ["yes", "no"]}

            async def note(progress, total, message, notes=notes):
                notes.put_nowait(message)

            async with connect() as client:
                with trace.use_span(CALLERS_SPAN):
                    call = asyncio.create_task(client.call_tool("fragile", {"flag": str(flag)}, 60, note))
                kill(ours(int(await notes.get())))
                assert (await notes.get()).startswith("retry: ")
                assert int(await notes.get()) in await pids_of(fabric, "fragile")
                flag.touch()
                assert text_of(await call) == "2"

                call = asyncio.create_task(client.call_tool("ask_person", question))
                [asked] = await until(lambda: fabric.replies.open("editor"))
                server = listener_on(port) if door == "http" else commands()[0].pid
                kill(ours(server))
                with pytest.raises(MCPError):
                    await call

            await until(lambda server=server: listener_on(port) not in (None, server), timeout=60)
            async with connect() as client:
                call = asyncio.create_task(client.call_tool("ask_person", question))
                await fabric.replies.answer("editor", asked.code, "yes")
                found = (await call).structured_content
                assert (found["task_id"], found["result"]["choice"]) == (asked.task_id, "yes")
            page = await fabric.inbox.page("editor")
            assert sum(f"by {door}" in repr(item) for item in page.messages) == 1

    runs = [
        span for span in spans_of(collector) if span.service == "fragile" and span.name.startswith("invoke")
    ]
    assert len(runs) >= 2
    assert {span.trace_id for span in runs} == {f"{0xABC:032x}"}


@pytest.mark.timeout(240)
async def test_we_drive_an_official_server_on_both_transports_across_deaths(
    run,  # noqa: F811
    collector,  # noqa: F811
    tmp_path,
    monkeypatch,
):
    port, logs = free_port(), {name: tmp_path / f"{name}.log" for name in ("web", "local")}
    monkeypatch.setenv("SHOP_KEY", "sk-live-0123456789abcdef")
    servers = {
        "web": {"url": f"http://127.0.0.1:{port}/mcp?key=${{SHOP_KEY}}", "check_every": 0.5},
        "local": {
            "command": sys.executable,
            "args": [WORKSHOP, str(logs["local"])],
            "env": {"KEY": "${SHOP_KEY}"},
        },
    }
    app = App("calling", config={"mcp": servers})

    @app.agent
    async def planner(ctx, tool: str) -> dict:
        return await (await ctx.tools()).call(tool, {})

    async def has_tool(name, present=True):
        return (name in await fabric.tools()) == present

    async with AsyncExitStack() as stack:
        web = await stack.enter_async_context(started(sys.executable, WORKSHOP, logs["web"], port))
        await until(lambda: listener_on(port), timeout=60)
        fabric = await stack.enter_async_context(run(app))
        await until(lambda: has_tool("mcp_local_charge"), timeout=60)
        seen = await fabric.ask(planner, "mcp_local_whereabouts")
        assert [name for name in seen["env"] if name.startswith(("RAY_", "REACH_", "OTEL_", "SHOP_"))] == []
        program = psutil.Process(seen["pid"])

        for name, log in logs.items():
            rebuild, charge = [
                await fabric.submit(planner, f"mcp_{name}_{tool}") for tool in ("rebuild", "charge")
            ]
            await until(lambda log=log: len(lines(log)) == 2)
            [actor] = await pids_of(fabric, f"mcp:{name}")
            kill(ours(actor))
            await until(lambda log=log: lines(log).count("rebuild") == 2, timeout=60)
            let_go(log)
            assert await rebuild.result() == {"result": "rebuild done"}
            assert "not known whether the tool charge took effect" in str(await failure_of(charge.result()))
            assert lines(log).count("charge") == 1
        await until(lambda: not is_running(program))
        for tool in ("mcp_local_blab", "mcp_local_scold"):
            assert "the key *** is wrong" in str(await failure_of(fabric.ask(planner, tool)))

        web.kill()
        await until(lambda: has_tool("mcp_web_charge", present=False))
        waiting = await fabric.submit("mcp:web", {"tool": "charge"})
        await stack.enter_async_context(started(sys.executable, WORKSHOP, logs["web"], port))
        assert await waiting.result() == {"result": "charge done"}
        with trace.use_span(CALLERS_SPAN):
            seen = await fabric.ask(planner, "mcp_web_whereabouts")
        program = psutil.Process((await fabric.ask(planner, "mcp_local_whereabouts"))["pid"])

    await until(lambda: not is_running(program))
    spans = spans_of(collector)
    [sent] = [span for span in spans if span.span_id == seen["meta"]["traceparent"].split("-")[2]]
    assert sent.trace_id == f"{0xABC:032x}"
    assert "planner: execute_tool mcp_web_whereabouts" in lineage(sent, spans)
    assert not [span for span in spans if "tools/list" in span.name]
    assert "*** is wrong" in next(span.error for span in spans if span.name == "MCP send tools/call scold")
    assert "sk-live" not in repr(spans)
