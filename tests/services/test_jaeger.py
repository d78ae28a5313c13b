"""Traces as a real Jaeger holds them."""

import asyncio
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from textwrap import dedent, indent

import psutil
import pytest
from opentelemetry import trace

from reach_fabric import Handoff
from tests.jaeger import read_trace, running_jaeger, search
from tests.support import failure_of, forever, make_app, until
from tests.system.conftest import run, shared_ray  # noqa: F401
from tests.system.processes import REACH, finished, kill, pids_of

SLOW = "queued for", "continued:"
NEVER_EXPORTS = {"runtime_env": {"env_vars": {"OTEL_BSP_SCHEDULE_DELAY": "3600000"}}}


@pytest.fixture(scope="module")
def jaeger():
    with running_jaeger() as running:
        yield running


@pytest.fixture
def traced(jaeger, monkeypatch, run):  # noqa: F811
    for name, value in jaeger.environment.items():
        monkeypatch.setenv(name, value)
    return run


def outline(spans, parent="", depth=0):
    """A line for each span that has all its ancestors, indented as in the UI."""
    for span in spans:
        if span.parent_id == parent:
            ending = " !" if span.error is not None else " ?" if "reach.lost" in span.attributes else ""
            yield f"{'  ' * depth}{span.service}: {span.name}{ending}"
            yield from outline(spans, span.span_id, depth + 1)


async def reads_as(jaeger, trace_id, expected, ignoring=("queued for",)):
    """Waits for a trace with these lines, in any order, and no warning."""
    wanted, seen = sorted(filter(None, dedent(expected).splitlines())), []

    async def look():
        await asyncio.sleep(0.1)
        if found := await asyncio.to_thread(read_trace, jaeger.ui, trace_id):
            # Whether these spans are there depends on the machine's speed.
            lines = [line for line in outline(found.spans) if not any(part in line for part in ignoring)]
            seen[:] = sorted(lines), found.warnings
        return seen == [wanted, []] and found

    with suppress(TimeoutError):
        return await until(look, 40)
    pytest.fail(f"wanted {wanted}, but saw {seen}")


async def trace_id(task):
    return (await task.status()).trace_id


def with_echo(**options):
    app = make_app(**options)

    @app.agent
    async def echo(ctx, text: str) -> str:
        return text

    return app


def test_every_port_of_jaeger_is_on_loopback(jaeger):
    sockets = psutil.Process(jaeger.pid).net_connections("inet")
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}


async def test_a_conversation_is_one_tree_that_its_id_finds(traced, jaeger):
    app = make_app(people={"editor": {"addresses": {"console": "ed"}}})

    @app.agent
    async def lawyer(ctx, text: str) -> str:
        ctx.progress("reading", fraction=0.5)
        return text

    @app.agent
    async def writer(ctx, text: str) -> str:
        raise ConnectionError if ctx.attempt == 1 else Handoff(lawyer, "it quotes a contract")

    @app.agent
    async def planner(ctx, text: str) -> None:
        ctx.tell("person:editor", await ctx.ask(writer, text))

    tree = """
        planner: invoke_agent planner
          writer: invoke_agent writer !
          writer: handoff to lawyer: attempt 2: invoke_agent writer
          lawyer: handoff from writer: invoke_agent lawyer
          system:router: route person:editor
            channel:console: execute_tool console
    """
    async with traced(app) as fabric:
        # This caller has no exporter, and knows nothing of Jaeger.
        bare = {name: value for name, value in os.environ.items() if name not in jaeger.environment}
        place = "--redis", fabric.redis_url
        _, asked, _ = await finished(REACH, "ask", "planner", "hi", "--json", *place, env=bare)
        task = fabric.task(json.loads(asked)["task_id"])
        found = await reads_as(jaeger, await trace_id(task), tree, SLOW)
        named = await fabric.submit(planner, "hi", conversation="chat-7")
        from_caller = "reach-caller: send planner" + indent(dedent(tree), "  ")
        conversation = await reads_as(jaeger, await trace_id(named), from_caller, SLOW)
        _, shown, _ = await finished(REACH, "trace", task.id, *place, env=bare)

    assert json.loads(asked)["trace_url"] == f"{jaeger.ui}/trace/{found.id}"
    assert f"Jaeger: {jaeger.ui}/trace/{found.id}" in shown
    for name, hits in ((task.id, [found.id]), ("chat-7", [conversation.id]), ("chat-8", [])):
        assert [hit.id for hit in search(jaeger.ui, "lawyer", {"gen_ai.conversation.id": name})] == hits
    (last,) = [span for span in found.spans if span.service == "lawyer"]
    assert last.attributes["reach.sender"] == "planner"
    assert ("handoff", {"from": "writer", "to": "lawyer", "reason": "it quotes a contract"}) in last.events
    assert ("progress", {"text": "reading", "fraction": 0.5}) in last.events


async def test_open_handlers_have_spans_while_they_wait_or_work_and_after_a_kill(traced, jaeger, tmp_path):
    app, go_on = with_echo(lease=60), tmp_path / "go on"

    @app.agent
    async def waiter(ctx, _: None) -> None:
        with trace.get_tracer("library").start_as_current_span("graph"):
            await ctx.ask("echo", "a")
            if ctx.attempt == 1:
                await ctx.sleep(3600)

    @app.agent
    async def blocker(ctx, path: str) -> None:
        ctx.progress("before")
        await ctx.step(os.getcwd)
        while not Path(path).exists():
            time.sleep(0.02)
        ctx.progress("after")
        await ctx.ask("echo", "b")

    waiting = """
        reach-caller: send waiter
          waiter: invoke_agent waiter
            waiter: graph
              echo: invoke_agent echo
    """
    working = """
        reach-caller: send blocker
          blocker: invoke_agent blocker
            blocker: execute_tool getcwd
    """
    async with traced(app) as fabric:
        waits, works = await fabric.submit(waiter, None), await fabric.submit(blocker, str(go_on))
        await reads_as(jaeger, await trace_id(waits), waiting)
        await reads_as(jaeger, await trace_id(works), working)

        go_on.touch()
        after_work = """
            echo: invoke_agent echo
            blocker: continued: invoke_agent blocker
        """
        found = await reads_as(jaeger, await trace_id(works), working + after_work)
        notes = [[data["text"] for name, data in span.events if name == "progress"] for span in found.spans]
        assert list(filter(None, notes)) == [["before"], ["after"]]

        kill(*await pids_of(fabric, "waiter"))
        after_kill = """
              waiter: continued: graph ?
            waiter: continued: invoke_agent waiter !
          waiter: attempt 2: invoke_agent waiter
            waiter: graph
        """
        await reads_as(jaeger, await trace_id(waits), waiting + after_kill)


async def test_a_kill_leaves_no_span_without_its_parent_whatever_comes_next(traced, jaeger):
    app = with_echo()

    @app.agent(ray=NEVER_EXPORTS)
    async def doomed(ctx, then: str) -> None:
        async def look_up() -> str:
            answer = await ctx.ask("echo", "a")
            if then == "hang":
                ctx.progress("hanging")
                await forever()
            return answer

        await ctx.step(look_up, idempotency_key="once")

    async with traced(app) as fabric:
        ended = await fabric.submit(doomed, "end")
        await ended.result()
        cancelled = await fabric.submit(doomed, "hang")
        await anext(cancelled.events())
        (pid,) = await pids_of(fabric, "doomed")
        psutil.Process(pid).suspend()
        await cancelled.cancel()
        kill(pid)
        for task, mark in ((ended, "?"), (cancelled, "!")):
            tree = f"""
        reach-caller: send doomed
          doomed: invoke_agent doomed {mark}
            doomed: execute_tool look_up ?
              echo: invoke_agent echo
            """
            await reads_as(jaeger, await trace_id(task), tree, SLOW)


async def test_an_actor_that_is_replaced_for_hanging_leaves_its_spans_to_the_others(traced, jaeger):
    app = with_echo(stop_grace=0.2)

    @app.agent(ray=NEVER_EXPORTS, attempts=1, timeout=1)
    async def hung(ctx, _: None) -> None:
        await ctx.ask("echo", "a")
        time.sleep(3600)

    tree = """
        reach-caller: send hung
          hung: invoke_agent hung ?
            echo: invoke_agent echo
    """
    async with traced(app) as fabric:
        await reads_as(jaeger, await trace_id(await fabric.submit(hung, None)), tree, SLOW)


async def test_crashes_that_end_in_a_handoff_or_a_failure_are_each_shown_once(traced, jaeger):
    app = with_echo()

    @app.agent(attempts=1, handoff="echo")
    async def parent(ctx, text: str) -> str:
        await ctx.ask("echo", text)
        return kill(os.getpid())

    @app.agent(attempts=1)
    async def leaf(ctx, text: str) -> None:
        kill(os.getpid())

    handed_off = """
        reach-caller: send parent
          parent: invoke_agent parent !
            echo: invoke_agent echo
          parent: attempt 2: invoke_agent parent !
          parent: attempt 3: invoke_agent parent !
          echo: handoff from parent: invoke_agent echo
    """
    failed = """
        reach-caller: send leaf
          leaf: invoke_agent leaf !
          leaf: attempt 2: invoke_agent leaf !
          leaf: attempt 3: invoke_agent leaf !
    """
    async with traced(app) as fabric:
        first, second = await fabric.submit(parent, "a"), await fabric.submit(leaf, "b")
        await reads_as(jaeger, await trace_id(first), handed_off, SLOW)
        await reads_as(jaeger, await trace_id(second), failed)
        assert (await failure_of(second.result())).reason == "crashed"


@pytest.mark.parametrize("waiting", [0, 10], ids=["parked", "drained"])
async def test_a_handler_that_is_dropped_in_its_wait_leaves_each_span_once(traced, jaeger, waiting):
    app = with_echo(waiting=waiting)

    @app.agent
    async def sleeper(ctx, _: None) -> None:
        unended = trace.get_tracer("library").start_span("never ended")
        with trace.use_span(unended):
            await ctx.submit("echo", "a")
        trace.unended = unended
        await ctx.sleep(3600)

    async with traced(app) as fabric:
        task = await fabric.submit(sleeper, None)

        async def sleeps():
            children = (await task.tree()).children
            return [child.status.state for child in children] == ["done", "scheduled"]

        await until(sleeps)
        found = await trace_id(task)
    tree = """
        reach-caller: send sleeper
          sleeper: invoke_agent sleeper
            sleeper: never ended
              echo: invoke_agent echo
    """
    await reads_as(jaeger, found, tree, SLOW)
