"""Remote servers, named in the config and called as tasks."""

import asyncio
import logging
import sys

import psutil
import pytest
from mcp import types
from mcp.server import Server
from opentelemetry import trace
from starlette.responses import Response

from reach_fabric import App, ConfigError, Rejected
from reach_fabric.fabric.store.server import ask_once
from reach_fabric.protocols.mcp import ToolCall
from tests.mcp.support import PEOPLE, WORKSHOP, let_go, lines, served
from tests.mcp.workshop import make_workshop
from tests.support import events_of, failure_of, until, until_state
from tests.system.processes import is_running

SHOP = "mcp:shop"


def app_with(**shop):
    return App("test", config={"mcp": {"shop": shop}, "limits": {"backoff": 0.005}})


@pytest.fixture
def log(tmp_path):
    return tmp_path / "calls.log"


async def listed(fabric, name, present=True):
    async def look():
        return (name in await fabric.tools()) == present

    await until(look)


async def stored_bytes(fabric):
    await ask_once(fabric.redis_url, "CONFIG", "SET", "rdbcompression", "no")
    return b"".join(
        [
            await ask_once(fabric.redis_url, "DUMP", key) or b""
            for key in await ask_once(fabric.redis_url, "KEYS", "*")
        ]
    )


@pytest.mark.parametrize("legacy", [False, True])
async def test_a_servers_tools_join_the_registry_and_run_as_tasks_with_progress(log, legacy):
    async with served(make_workshop(log), legacy=legacy) as front:
        app = app_with(url=front.url, headers={"Authorization": "Bearer sesame"})

        @app.agent
        async def planner(ctx, city: str) -> float:
            return (await (await ctx.tools())["mcp_shop_weather"](city=city))["degrees"]

        async with app.test() as fabric:
            tools = (await fabric.tools()).only(SHOP)
            weather = tools["mcp_shop_weather"]
            assert (len(tools), weather.description) == (10, "Today's weather in a city.")
            assert weather.anthropic()["input_schema"]["required"] == ["city"]
            task = await fabric.submit(planner, "Oslo")
            assert await task.result() == 21.5
            assert [child.status.address for child in (await task.tree()).children] == [SHOP]
            assert await tools.call("mcp_shop_say", '{"words": "hi"}') == "hi"
            image = {"type": "image", "data": "UE5H", "mimeType": "image/png"}
            assert await tools["mcp_shop_draw"]() == {"content": [image]}

            with pytest.raises(Rejected, match="'city' is a required property"):
                await weather(town="Oslo")
            failure = await failure_of(weather(city="Atlantis"))
            assert "it has sunk" in str(failure)
            assert (await fabric.task(failure.task_id).status()).attempt == 1
            assert "Did you mean 'weather'" in str(await failure_of(fabric.ask(SHOP, {"tool": "wether"})))

            task = await fabric.submit(SHOP, {"tool": "charge"})
            async for event in task.events():
                assert (event.text, event.data) == ("began charge", {"fraction": 0.25})
                break
            await task.cancel()
            await until(lambda: lines(log) == ["charge", "cancelled"])

            caller = trace.SpanContext(0xABC, 0xDEF, True, trace.TraceFlags(1))
            with trace.use_span(trace.NonRecordingSpan(caller)):
                seen = await tools["mcp_shop_whereabouts"]()
            assert seen["meta"]["traceparent"].startswith(f"00-{0xABC:032x}-")
            await until(lambda: _is_healthy(fabric))
        assert {headers["authorization"] for headers in front.seen if headers} == {"Bearer sesame"}


async def _is_healthy(fabric):
    health = (await fabric.health()).get(SHOP)
    return health and health.up


async def test_a_timeout_is_retried_only_for_a_tool_that_may_be_called_twice(log):
    async with served(make_workshop(log)) as front:
        config = {"url": front.url, "timeout": 0.15, "attempts": 2}
        servers = {"shop": config, "told": {**config, "idempotent": {"charge": "yes", "rebuild": "no"}}}
        async with App("test", config={"mcp": servers, "limits": {"backoff": 0.005}}).test() as fabric:

            async def calls_made(address, tool):
                failure = await failure_of(fabric.ask(address, {"tool": tool}))
                assert "timeout of 0.15 seconds" in str(failure)
                made = (await fabric.task(failure.task_id).status()).attempt
                assert ("not known whether" in str(failure)) == (made == 1)
                return made

            pairs = [(address, tool) for address in (SHOP, "mcp:told") for tool in ("rebuild", "charge")]
            assert await asyncio.gather(*(calls_made(*pair) for pair in pairs)) == [2, 1, 1, 2]


async def test_a_call_that_a_restart_cut_off_is_repeated_only_if_idempotent_or_replayed(log):
    async with served(make_workshop(log)) as front, app_with(url=front.url).test() as fabric:
        rebuild, charge = [await fabric.submit(SHOP, {"tool": tool}) for tool in ("rebuild", "charge")]
        await until(lambda: len(lines(log)) == 2)
        await fabric.restart()
        let_go(log)
        assert await rebuild.result() == {"result": "rebuild done"}
        assert "not known whether the tool charge took effect" in str(await failure_of(charge.result()))
        assert (lines(log).count("rebuild"), lines(log).count("charge")) == (2, 1)
        assert await charge.replay()
        assert await charge.result() == {"result": "charge done"}


async def test_a_call_that_the_server_turned_away_is_made_again_though_not_idempotent(log):
    let_go(log)
    async with served(make_workshop(log)) as front, app_with(url=front.url, attempts=2).test() as fabric:
        front.refusals = [Response(status_code=401), Response(status_code=429, headers={"retry-after": "30"})]
        task = await fabric.submit(SHOP, {"tool": "charge"})
        await until(lambda: not front.refusals)
        await fabric.advance(20)
        assert lines(log) == []
        await fabric.advance(10)
        assert await task.result() == {"result": "charge done"}
        assert lines(log) == ["charge"]

        front.refusals = [Response(status_code=504)]
        assert "took effect: HTTP 504" in str(await failure_of(fabric.ask(SHOP, {"tool": "charge"})))


@pytest.mark.parametrize("legacy", [False, True])
async def test_tools_leave_while_their_server_is_down_and_its_tasks_wait_or_hand_off(log, legacy):
    let_go(log)
    async with served(make_workshop(log)) as front:
        pass
    config = {"url": front.url, "check_every": 0.1, "attempts": 1}
    app = App("test", config={"mcp": {"shop": config, "first": {**config, "handoff": "backup"}}})

    @app.agent
    async def backup(ctx, call: ToolCall) -> str:
        return f"no {call.tool}"

    async with app.test() as fabric:
        for _ in range(2):
            await listed(fabric, "mcp_shop_charge", present=False)
            await listed(fabric, "mcp_first_charge", present=False)
            assert {q.address: q.up for q in (await fabric.overview()).queues}[SHOP] is False
            assert await fabric.ask("mcp:first", {"tool": "charge"}) == "no charge"
            task = await fabric.submit(SHOP, {"tool": "charge"})
            assert (await until_state(task, "queued")).waiting_for[0].kind == "breaker"
            async with served(make_workshop(log), front.port, legacy=legacy):
                assert await task.result() == {"result": "charge done"}
                await listed(fabric, "mcp_shop_charge")
        assert lines(log) == ["charge"] * 2


async def test_a_call_that_keeps_its_server_down_is_not_retried_for_ever(log):
    async with served(make_workshop(log)) as front:
        config = {"mcp": {"shop": {"url": front.url, "attempts": 2}}, "limits": {"breaker_failures": 1}}
        async with App("test", config=config).test() as fabric:
            front.refusals = [Response(status_code=502)] * 5
            task = await fabric.submit(SHOP, {"tool": "weather", "arguments": {"city": "Oslo"}})
            await fabric.advance(200)
            assert "HTTP 502" in str(await failure_of(task.result(timeout=10)))
            assert len(front.refusals) == 2


def test_a_missing_package_is_named_as_an_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(ConfigError, match=r"reach-fabric\[mcp\]"):
        app_with(command="server").plan()


async def test_a_person_can_stand_in_for_a_tool_that_fails(log):
    async with served(make_workshop(log)) as front:
        config = {"mcp": {"shop": {"url": front.url, "handoff": "person:editor"}}, "people": PEOPLE}
        async with App("test", config={**config, "policy": {"quiet_hours": False}}).test() as fabric:
            task = await fabric.submit(SHOP, {"tool": "weather", "arguments": {"city": "Atlantis"}})
            [sent] = await until(lambda: fabric.sent)
            assert await fabric.reply(sent, "wet") == "answered"
            assert await task.result() == "wet"


async def test_a_call_that_finds_the_server_gone_before_any_check_spends_no_attempt(log):
    let_go(log)
    serving = served(make_workshop(log), legacy=True)
    front = await serving.__aenter__()
    async with app_with(url=front.url, attempts=1).test() as fabric:
        await serving.__aexit__(None, None, None)
        task = await fabric.submit(SHOP, {"tool": "charge"})
        await until_state(task, "retrying")
        async with served(make_workshop(log), front.port, legacy=True):
            await fabric.advance(1)
            assert await task.result() == {"result": "charge done"}
        assert (await events_of(task))[0].text.startswith("the server is down")
        assert lines(log) == ["charge"]


async def test_the_list_is_read_to_its_last_page_and_odd_tools_stay_callable(caplog):
    schema = {"type": "object"}
    tools = [types.Tool(name=f"t{number}", input_schema=schema) for number in range(25)]
    tools += [types.Tool(name=name, input_schema=schema) for name in ("a.b", "a/b", "x" * 100, "taken")]
    odd = {"word": {"type": "string", "pattern": r"\p{L}+"}, "other": {"$ref": "missing.json"}}
    tools += [types.Tool(name="odd", input_schema={**schema, "properties": odd})]
    is_endless = False

    async def list_tools(ctx, params):
        first = int(params.cursor) if params and params.cursor else 0
        if is_endless:
            page = [types.Tool(name=f"e{first + number}", input_schema=schema) for number in range(1000)]
            return types.ListToolsResult(tools=page, next_cursor=str(first + 1000))
        more = str(first + 7) if first + 7 < len(tools) else None
        return types.ListToolsResult(tools=tools[first : first + 7], next_cursor=more)

    async def call_tool(ctx, params):
        return types.CallToolResult(content=[types.TextContent(text=params.name)])

    async with served(Server("paged", on_list_tools=list_tools, on_call_tool=call_tool)) as front:
        servers = {"shop": {"url": front.url, "check_every": 0.05}, "few": {"url": front.url, "tools": "t24"}}
        app = App("test", config={"mcp": servers})

        @app.agent
        async def mcp_shop_taken(ctx, _: None) -> str:
            return "ours"

        async with app.test() as fabric:
            found = await fabric.tools()
            assert sorted([await tool() for tool in found.values() if tool.address == SHOP]) == sorted(
                tool.name for tool in tools
            )
            assert max(map(len, found)) == 64
            assert await found["mcp_shop_taken"]() == "ours"
            assert await found["mcp_shop_odd"](word="é") == await found["mcp_shop_odd"](other=1) == "odd"
            assert list(found.only("mcp:few")) == ["mcp_few_t24"]
            assert "no tool 't1'" in str(await failure_of(fabric.ask("mcp:few", {"tool": "t1"})))

            del tools[0]
            await listed(fabric, "mcp_shop_t0", present=False)
            assert "mcp_shop_t1" in await fabric.tools()
            is_endless = True
            await listed(fabric, "mcp_shop_t1", present=False)
            assert "it lists over 2,000 tools" in caplog.text


async def test_a_program_gets_only_its_own_secrets_is_restarted_and_ends_with_the_app(
    log, monkeypatch, caplog
):
    caplog.set_level(logging.DEBUG, "reach_fabric")
    monkeypatch.setenv("OUR_PASSWORD", "not-for-them")
    app = app_with(
        command=f"{sys.executable} {WORKSHOP} {log}", env={"KEY": "sk-live-12345"}, check_every=600
    )
    async with app.test() as fabric:
        tools = await fabric.tools()
        seen = await tools["mcp_shop_whereabouts"]()
        assert "KEY" in seen["env"]
        assert "OUR_PASSWORD" not in seen["env"]
        assert "the key *** is wrong" in str(await failure_of(tools["mcp_shop_blab"]()))
        await until(lambda: "my key is ***" in caplog.text)
        stored = await stored_bytes(fabric)
        assert b"the key ***" in stored
        assert b"sk-live" not in stored + caplog.text.encode()

        chatter = await fabric.submit(SHOP, {"tool": "chatter"})
        assert 200 < len(await events_of(chatter)) < 300

        await tools["mcp_shop_learn"](name="juggle")
        await listed(fabric, "mcp_shop_juggle")
        psutil.Process(seen["pid"]).kill()
        await listed(fabric, "mcp_shop_juggle", present=False)
        second = psutil.Process((await tools["mcp_shop_whereabouts"]())["pid"])
    assert not is_running(second)


async def test_a_server_that_cannot_start_or_refuses_us_is_down_with_a_reason_and_no_secret(caplog):
    caplog.set_level(logging.INFO)
    async with served(Server("closed")) as front:
        front._app = _refusing(front._app)
        servers = {
            "missing": {"command": "no-such-program --now"},
            "broken": {"command": "sh", "args": ["-c", "echo no database >&2"]},
            "locked": {"url": f"{front.url}?key=0123456789abcdefghij"},
        }
        async with App("test", config={"mcp": servers}).test() as fabric:
            assert not await fabric.tools()
    warnings = {r.args[0]: r.getMessage() for r in caplog.records if " is down" in r.getMessage()}
    assert "no-such-program is not on the PATH" in warnings["mcp:missing"]
    assert "It last wrote: no database" in warnings["mcp:broken"]
    assert "HTTP 401" in warnings["mcp:locked"]
    assert "HTTP Request" in caplog.text
    assert "0123456789" not in caplog.text


def _refusing(app):
    return lambda scope, *rest: (Response(status_code=401) if scope["type"] == "http" else app)(scope, *rest)


async def test_a_test_reaches_no_server_elsewhere_and_can_replace_one():
    servers = {"far": {"url": "https://mcp.example.invalid/mcp"}, "shop": {"url": "${SHOP_URL}"}}
    app = App("test", config={"mcp": servers})
    async with app.test(replace={SHOP: lambda ctx, call: call.arguments["city"]}) as fabric:
        assert await fabric.ask(SHOP, {"tool": "weather", "arguments": {"city": "Oslo"}}) == "Oslo"
        assert "app.test reaches only" in str(await failure_of(fabric.ask("mcp:far", {"tool": "any"})))


@pytest.mark.parametrize(
    ("server", "fault"),
    [
        ({}, "mcp.shop: a server needs a `url` or a `command`"),
        ({"url": "example.com/s3cret"}, "must be a URL"),
        ({"url": "http://host:s3cret/"}, "must be a URL"),
        ({"url": "http://host/s3cret", "command": "x"}, "takes no `command`"),
        ({"command": "x", "headers": {"a": "s3cret"}}, "takes `env`, not `headers`"),
        ({"command": "x 's3cret"}, "a quote in `command` is not closed"),
        ({"url": "http://host", "headers": {"a": "s3cret\nb: c"}}, "one line"),
        ({"url": "http://host", "timout": 3}, "Did you mean 'timeout'"),
    ],
)
def test_a_faulty_entry_is_refused_with_its_cause_and_no_secret(server, fault):
    with pytest.raises(ConfigError, match=fault) as raised:
        app_with(**server).plan()
    assert "s3cret" not in str(raised.value)
