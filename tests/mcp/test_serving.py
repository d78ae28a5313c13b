"""The official client against our tools, through the gateway and through `reach mcp`."""

import asyncio
from contextlib import suppress

import pytest
from mcp import MCPError
from opentelemetry import trace
from pydantic import BaseModel, Field

from reach_fabric import App, Permanent, Question
from reach_fabric.adapters.mcp import catalog, serving
from reach_fabric.fabric.store.server import ask_once
from tests.gateway.support import running_gateway
from tests.mcp.support import PEOPLE, http_client, stdio_client, text_of
from tests.support import forever, make_app, until, until_state
from tests.system.processes import REACH, finished

ERAS = pytest.mark.parametrize("mode", ["auto", "legacy"])
FOR_TASKS = ["task_result", "answer_task", "cancel_task"]
PUBLISH = {"person": "editor", "question": "Publish?", "choices": ["yes", "no"]}


class Node(BaseModel):
    name: str
    below: list["Node"] = []


class Tally(BaseModel):
    total: int = 0


class Lopsided(BaseModel):
    count: int = Field(validation_alias="n")


def newsroom():
    app = make_app(people=PEOPLE)
    app.started, app.go = asyncio.Queue(), asyncio.Event()

    @app.agent
    async def outline(ctx, name: str) -> Node:
        """Outline a story."""
        ctx.progress("reading", fraction=0.5)
        ctx.emit("a token")
        if name == "libel":
            raise Permanent("we cannot print that")
        await ctx.ask(counter, 0, key="outlines")
        ctx.progress("again", fraction=0.2)
        return Node(name=name, below=[Node(name="lead")])

    @app.agent(state=Tally)
    async def counter(ctx, amount: int) -> int:
        ctx.progress("counting", fraction=1)
        ctx.state.total += amount
        return ctx.state.total

    @app.agent
    async def slow(ctx, text: str) -> str:
        app.started.put_nowait(ctx.task_id)
        await (forever() if text == "never" else app.go.wait())
        return text

    @app.agent
    async def approve(ctx, draft: str) -> str:
        app.started.put_nowait(ctx.task_id)
        return (await ctx.ask("person:editor", Question(draft, choices=["yes", "no"]))).choice

    @app.agent
    async def book(ctx, _: None) -> list:
        city = await ctx.ask_caller(Question("Where?", choices=["Oslo", "Bern"]))
        return [city.choice, (await ctx.ask_caller(Question("How many nights?", schema=int))).value]

    @app.agent
    async def task_result(ctx, _: None) -> Lopsided:
        return Lopsided(n=1)

    return app


@pytest.fixture(autouse=True)
def _soon(monkeypatch):
    monkeypatch.setattr(serving, "REPEAT_WITHIN", 0.02)


async def cut_off(call, when):
    running = asyncio.create_task(call)
    found = await when
    running.cancel()
    with suppress(asyncio.CancelledError):
        await running
    return found


async def remembered(fabric):
    return await ask_once(fabric.redis_url, "KEYS", "*:call*")


@ERAS
async def test_agents_are_tools_with_progress_structured_results_and_clear_errors(mode):
    async with running_gateway(newsroom()) as gate, http_client(gate.url, gate.operator, mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        agents = {"outline", "counter", "slow", "approve", "book", "task_result_agent"}
        assert tools.keys() == {*agents, "ask_person", *FOR_TASKS}
        assert tools["outline"].description == "Outline a story."
        notes = []

        async def note(*progress):
            notes.append(progress)

        caller = trace.SpanContext(0xABC, 0xDEF, True, trace.TraceFlags(1))
        with trace.use_span(trace.NonRecordingSpan(caller)):
            result = await client.call_tool("outline", {"name": "Rain"}, progress_callback=note)
        found = result.structured_content
        assert found["result"] == {"name": "Rain", "below": [{"name": "lead", "below": []}]}
        assert Node.model_validate_json(text_of(result)).name == "Rain"
        assert notes == [(50, 100, "reading"), (50.01, 100, "counter: counting"), (50.02, 100, "again")]
        assert (await gate.fabric.task(found["task_id"]).status()).trace_id == f"{0xABC:032x}"
        assert (await client.call_tool("task_result_agent")).structured_content["unchecked_result"] == {
            "count": 1
        }

        failed = await client.call_tool("outline", {"name": "libel"})
        assert (failed.is_error, failed.structured_content["state"]) == (True, "failed")
        assert "we cannot print that" in text_of(failed)
        for name, arguments, why in [
            ("outline", {"name": 3}, "must satisfy type: string"),
            ("ask_person", {"person": "editor"}, "question: Field required"),
            ("ask_person", {**PUBLISH, "person": "edtor"}, "nothing has the address 'person:edtor'"),
            ("ask_person", {**PUBLISH, "choices": ["a", "A"]}, "must differ"),
            (
                "ask_person",
                {"person": "editor", "question": "?", "answer_schema": {"type": 3}},
                "not a JSON Schema",
            ),
            ("task_result", {"task_id": "nothing"}, "is not stored"),
        ]:
            refused = await client.call_tool(name, arguments)
            assert refused.is_error
            assert why in text_of(refused)
        with pytest.raises(MCPError, match="Did you mean 'outline'"):
            await client.call_tool("outlin")
        await gate.fabric.settle()
        assert await remembered(gate.fabric) == []


async def test_a_token_sees_only_its_own_tools_tasks_and_state():
    async with running_gateway(newsroom()) as gate:
        narrow, other = await gate.token("narrow", to=["counter"]), await gate.token("other")
        async with http_client(gate.url, narrow) as client, http_client(gate.url, other) as second:
            names = [tool.name for tool in (await client.list_tools()).tools]
            assert names == ["counter", *FOR_TASKS]
            for name, arguments in [("outline", {"name": "x"}), ("ask_person", PUBLISH)]:
                with pytest.raises(MCPError, match="no tool is called"):
                    await client.call_tool(name, arguments)
            mine = (await client.call_tool("counter", {"amount": 5})).structured_content
            for name in ("task_result", "cancel_task"):
                assert "is not stored" in text_of(await second.call_tool(name, {"task_id": mine["task_id"]}))
            assert (
                text_of(await second.call_tool("counter", {"amount": 1}, meta={serving.KEY: "mcp:narrow"}))
                == "1"
            )
            assert text_of(await client.call_tool("counter", {"amount": 5})) == "10"

        ping = {"json": {"jsonrpc": "2.0", "id": 1, "method": "ping"}, "headers": {"accept": "*/*"}}
        async with gate.client("") as nobody, gate.client(other) as http:
            assert (await nobody.post("/mcp", **ping)).status_code == 401
            assert (await http.post("/mcp", **ping)).status_code == 200
            assert (await http.post("/mcp?wait=soon", **ping)).status_code == 400
            assert (
                await http.post("/mcp", content=b"{", headers={"content-type": "application/json"})
            ).status_code == 400
            ping["headers"]["origin"] = "https://elsewhere.example"
            assert (await http.post("/mcp", **ping)).status_code == 403


async def test_identical_calls_are_separate_work_unless_they_repeat_one_whose_result_was_not_got():
    app = newsroom()
    async with running_gateway(app) as gate, http_client(gate.url, gate.operator) as client:
        many = await asyncio.gather(*(client.call_tool("counter", {"amount": 1}) for _ in range(80)))
        assert sorted(result.structured_content["result"] for result in many) == list(range(1, 81))
        named = {"meta": {serving.IDEMPOTENCY_KEY: "once"}}
        assert [text_of(await client.call_tool("counter", {"amount": 1}, **named))[:2] for _ in "ab"] == [
            "81"
        ] * 2

        async with http_client(gate.url, gate.operator, "?wait=0") as hasty:
            first = (await hasty.call_tool("slow", {"text": "a"})).structured_content
            assert first["state"] == "pending"
            app.go.set()
            again = (await client.call_tool("slow", {"text": "a"})).structured_content
            assert again == {"task_id": first["task_id"], "state": "done", "result": "a", "repeat": True}
            assert "repeat" not in (await client.call_tool("slow", {"text": "a"})).structured_content

            app.go.clear()
            forgotten = (await hasty.call_tool("slow", {"text": "b"})).structured_content
            app.go.set()
            await gate.fabric.advance(2 * 3600)
            assert (await client.call_tool("slow", {"text": "b"})).structured_content["task_id"] != forgotten[
                "task_id"
            ]


@ERAS
async def test_cancelling_a_call_cancels_its_task_and_no_other_clients(mode):
    app = newsroom()
    async with (
        running_gateway(app) as gate,
        http_client(gate.url, gate.operator, mode=mode) as client,
        http_client(gate.url, gate.operator, mode=mode) as twin,
    ):
        spared = asyncio.create_task(twin.call_tool("slow", {"text": "spared"}))
        await app.started.get()
        task_id = await cut_off(client.call_tool("slow", {"text": "never"}), app.started.get())
        await until_state(gate.fabric.task(task_id), "cancelled")
        app.go.set()
        assert text_of(await spared) == "spared"


@ERAS
async def test_a_question_is_put_once_and_its_answer_kept_however_calls_are_cut_off_or_repeated(mode):
    async with running_gateway(newsroom()) as gate:
        fabric = gate.fabric
        async with http_client(gate.url, gate.operator, mode=mode) as client:
            await cut_off(client.call_tool("ask_person", PUBLISH), until(lambda: fabric.sent))
        async with http_client(gate.url, gate.operator, "?wait=0.05", mode=mode) as client:

            async def ask(**changes):
                return (await client.call_tool("ask_person", {**PUBLISH, **changes})).structured_content

            pending = await asyncio.gather(ask(), ask(person="person:editor"))
            assert [(one["state"], one["task_id"]) for one in pending] == [
                ("pending", pending[0]["task_id"])
            ] * 2
            await fabric.advance(3 * 3600)
            await fabric.reply(fabric.sent[0], "Yes.")
            await fabric.advance(3 * 3600)
            asked = len(fabric.sent)
            for _ in range(2):
                answered = await ask()
                assert (answered["result"]["choice"], answered["repeat"]) == ("yes", True)
            collected = await client.call_tool("task_result", {"task_id": answered["task_id"]})
            assert collected.structured_content["result"] == answered["result"]
            assert len(fabric.sent) == asked

            # An old approval must not pass for a new one.
            named = await ask(request_id="second")
            await fabric.advance(301)
            later = await ask()
            assert named["state"] == later["state"] == "pending"
            assert len({answered["task_id"], named["task_id"], later["task_id"]}) == 3
            assert (await ask(request_id="second"))["task_id"] == named["task_id"]
            for _ in range(2):
                cancelled = await client.call_tool("cancel_task", {"task_id": later["task_id"]})
                assert (cancelled.is_error, cancelled.structured_content["state"]) == (False, "cancelled")
            assert [one.task_id for one in await fabric.replies.open("editor")] == [named["task_id"]]
            late = await client.call_tool("cancel_task", {"task_id": answered["task_id"]})
            assert late.structured_content["result"]["choice"] == "yes"


async def test_an_agent_that_has_asked_a_person_outlives_its_call_and_is_not_run_twice():
    app = newsroom()
    async with running_gateway(app) as gate, http_client(gate.url, gate.operator) as client:
        fabric = gate.fabric
        await cut_off(client.call_tool("approve", {"draft": "Rain"}), until(lambda: fabric.sent))
        # Once a call cut off after it has lost its task, this one has been judged too.
        kept = await app.started.get()
        lost = await cut_off(client.call_tool("slow", {"text": "never"}), app.started.get())
        await until_state(fabric.task(lost), "cancelled")
        await fabric.reply(fabric.sent[0], "no")
        await fabric.advance(5 * 3600)
        found = (await client.call_tool("approve", {"draft": "Rain"})).structured_content
        assert found == {"task_id": kept, "state": "done", "result": "no", "repeat": True}


async def test_an_agents_question_to_its_caller_is_answered_once_and_only_by_that_caller():
    async with running_gateway(newsroom()) as gate:
        mine, other = await gate.token("mine"), await gate.token("other")
        async with http_client(gate.url, mine) as client, http_client(gate.url, other) as stranger:
            asked = (await client.call_tool("book")).structured_content
            assert (asked["state"], asked["question"]["choices"]) == ("input_required", ["Oslo", "Bern"])
            first = {"task_id": asked["task_id"], "question_id": asked["question"]["id"], "answer": "oslo"}
            assert "is not stored" in text_of(await stranger.call_tool("answer_task", first))
            assert "must be one of" in text_of(
                await client.call_tool("answer_task", {**first, "answer": "Rome"})
            )
            question = (await client.call_tool("answer_task", first)).structured_content["question"]
            assert (question["text"], question["schema"]) == ("How many nights?", {"type": "integer"})
            assert "no longer open" in text_of(await client.call_tool("answer_task", {**first, "answer": 9}))
            done = await client.call_tool(
                "answer_task", {**first, "question_id": question["id"], "answer": 2}
            )
            assert done.structured_content["result"] == ["Oslo", 2]


async def test_a_client_hears_of_a_deploy_and_can_call_an_agent_that_is_not_up_yet(monkeypatch):
    monkeypatch.setattr(catalog, "_FRESH_FOR", 0.01)
    later = App("test", config={"durability": "relaxed"})

    @later.agent
    async def translate(ctx, words: list[str]) -> str: ...

    async with running_gateway(make_app()) as gate, http_client(gate.url, gate.operator, "?wait=0") as client:
        async with client.listen(tools_list_changed=True) as changes:
            await client.list_tools()
            await later.plan().register(gate.fabric._session)
            await anext(changes)
        waiting = await client.call_tool("translate", {"words": ["word"] * 10_000})
        assert "It waits for an actor of translate" in text_of(waiting)


async def test_a_gateway_that_stops_tells_each_waiting_call_its_task():
    app = newsroom()
    running = running_gateway(app)
    gate = await running.__aenter__()
    async with (
        http_client(gate.url, gate.operator) as client,
        client.listen(tools_list_changed=True) as changes,
    ):
        await client.list_tools()
        call = asyncio.create_task(client.call_tool("slow", {"text": "never"}))
        task_id = await app.started.get()
        await running.__aexit__(None, None, None)
        found = (await call).structured_content
        assert (found["task_id"], found["state"]) == (task_id, "pending")
        assert [change async for change in changes] == []


async def test_the_command_serves_a_running_app_and_its_end_cancels_nothing():
    app = newsroom()
    async with app.test() as fabric:
        async with stdio_client(
            fabric, "--only", "s*", "--only", "counter", "--key", "desk", mode="legacy"
        ) as client:
            names = {tool.name for tool in (await client.list_tools()).tools}
            assert names == {"slow", "counter", *FOR_TASKS}
            assert text_of(await client.call_tool("counter", {"amount": 2})) == "2"
            assert await fabric.state("counter", "desk") == {"total": 2}
            cancelled = await cut_off(client.call_tool("slow", {"text": "never"}), app.started.get())
            await until_state(fabric.task(cancelled), "cancelled")
            left = asyncio.create_task(client.call_tool("slow", {"text": "left"}))
            task_id = await app.started.get()
        with pytest.raises(MCPError):
            await left
        app.go.set()
        assert await fabric.task(task_id).result() == "left"


async def test_the_command_keeps_its_complaints_off_the_protocols_stream(tmp_path):
    code, out, err = await finished(REACH, "mcp", "--data-dir", tmp_path)
    assert (code, out) == (2, "")
    assert "no app is running" in err
