"""A remote A2A agent as an address, against a server built on the official SDK."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from opentelemetry import trace

from reach_fabric import App, Artifact, ConfigError, Rejected
from tests.a2a.sample_server import sample_server
from tests.a2a.support import all_of_redis
from tests.servers import closed_port
from tests.support import events_of, failure_of, until

SECRET = "s3cr3t-0f-the-remote"


def calling(url, config=None, **settings):
    remote = {"url": url, "token": SECRET, **settings}
    return App("test", config={"a2a": {"remote": remote}, "limits": {"backoff": 0.005}, **(config or {})})


async def emitted(task):
    async for event in task.events():
        if event.kind == "data":
            return


@pytest.mark.parametrize(
    ("binding", "streaming"), [("JSONRPC", True), ("HTTP+JSON", True), ("JSONRPC", False)]
)
async def test_a_remote_agent_takes_and_gives_text_values_and_files(binding, streaming):
    async with sample_server(binding, streaming) as sample, calling(sample.url).test() as fabric:
        value = {"count": 3, "share": 0.5, "tags": [], "inner": {"none": None}}
        said = ["hello", "quiet", value, "file"]
        hello, loud, same, files = await asyncio.gather(*(fabric.ask("remote", one) for one in said))
        assert (hello, loud) == ("Hello World", "QUIET")
        assert same == value and type(same["count"]) is int
        (scan,) = map(Artifact.model_validate, files)
        assert (scan.name, scan.parts[0].filename, scan.parts[0].raw) == ("scan", "a.bin", b"\xff\xfe")
        assert {headers["authorization"] for headers in sample.headers} == {f"Bearer {SECRET}"}
        assert await (await fabric.tools())["remote"](message="tool") == "TOOL"
        assert list(await fabric.tools()) == ["remote"]


async def test_a_rerun_and_a_cut_stream_both_follow_the_task_that_was_begun():
    async with sample_server() as sample, calling(sample.url).test() as fabric:
        task = await fabric.submit("remote", "slow")
        await emitted(task)
        await until(lambda: stored_steps(task))
        sample.cut_connections()
        await fabric.restart()
        sample.go_on.set()
        assert await task.result() == "one two"
        assert len(sample.messages) == 1 and sample.cancelled.empty()
        events = await events_of(task)
        assert events[0].text == "thinking" and "retry" not in [event.kind for event in events]


async def stored_steps(task):
    return (await task.tree()).children


async def test_chunks_are_passed_on_once_although_the_stream_is_cut():
    async with sample_server() as sample, calling(sample.url).test() as fabric:
        task = await fabric.submit("remote", "slow")
        await emitted(task)
        sample.cut_connections()
        await until(lambda: sample.subscriptions)
        sample.go_on.set()
        assert [event.text for event in await events_of(task)][:-1] == ["thinking", "one ", "two"]


async def test_a_failed_task_is_tried_anew_and_a_rejected_one_is_handed_off_without_the_secret():
    async with sample_server() as sample:
        app = calling(sample.url, handoff="backup")

        @app.agent
        async def backup(ctx, text: str) -> str:
            return ctx.handoffs[0].reason

        async with app.test() as fabric:
            sample.failures = 2
            assert await fabric.ask("remote", "flaky") == "FLAKY"
            assert len({message.message_id for message in sample.messages}) == 3
            sample.failures = 3
            assert (await fabric.ask("remote", "flaky")).endswith("at remote is failed: the model is busy")
            assert (await fabric.ask("remote", "reject")).endswith("is rejected: not with ***")
            assert len(sample.messages) == 7
            assert SECRET.encode() not in await all_of_redis(fabric)


async def test_an_outage_opens_the_breaker_and_tasks_go_on_when_it_is_over():
    async with sample_server() as sample, calling(sample.url, attempts=10).test() as fabric:
        sample.outage = 503
        tasks = [await fabric.submit("remote", f"task {number}") for number in range(6)]

        async def is_down():
            return "remote" not in await fabric.tools()

        await until(is_down)
        assert "remote answered HTTP 503" in (await tasks[0].status()).last_error
        sample.outage = None
        await fabric.advance(31)
        assert [await task.result() for task in tasks] == [f"TASK {number}" for number in range(6)]
        sample.outage = 401
        assert "Check its `token`" in str(await failure_of(fabric.ask("remote", "hello")))


async def test_a_task_that_the_remote_has_lost_is_begun_again():
    async with AsyncExitStack() as first_life:
        first = await first_life.enter_async_context(sample_server())
        async with calling(first.url).test() as fabric:
            task = await fabric.submit("remote", "slow")
            await emitted(task)
            await first_life.aclose()
            async with sample_server(port=first.port) as second:
                second.go_on.set()
                assert await task.result() == "one two"
            retries = [event.text for event in await events_of(task) if event.kind == "retry"]
            assert len(retries) == 1 and "no longer knows the task" in retries[0]


async def test_the_remote_task_is_cancelled_with_ours_even_if_no_handler_runs():
    async with sample_server() as sample, calling(sample.url).test() as fabric:
        running = await fabric.submit("remote", "slow")
        await emitted(running)
        await running.cancel()
        first = await sample.cancelled.get()

        idle = await fabric.submit("remote", "slow", deadline=60)
        await emitted(idle)
        await fabric.pause("remote")
        await fabric.restart()
        await fabric.advance(61)
        assert (await failure_of(idle.result())).reason == "expired"
        assert await sample.cancelled.get() != first


async def test_a_remote_task_that_begins_only_after_ours_was_cancelled_is_cancelled_too():
    async with sample_server() as sample, calling(sample.url).test() as fabric:
        task = await fabric.submit("remote", "hesitant")
        await until(lambda: sample.messages)
        await task.cancel()
        await fabric.settle()
        sample.go_on.set()
        assert await sample.cancelled.get() == sample.messages[0].task_id


async def test_input_is_asked_of_a_person_through_restarts():
    config = {
        "people": {"ann": {"addresses": {"console": "ann"}}},
        "policy": {"storms": False, "quiet_hours": False},
    }
    async with sample_server() as sample, calling(sample.url, config, ask="person:ann").test() as fabric:
        task = await fabric.submit("remote", "book")
        for count, (question, answer) in enumerate([("Where to?", "Paris"), ("When?", "monday")], 1):
            (asked,) = await until(lambda: fabric.replies.open("ann"))
            assert asked.text == question
            await fabric.restart()
            await fabric.replies.answer("ann", asked.code, answer)
            await until(lambda count=count: len(sample.messages) > count)
        assert await task.result() == "MONDAY"
        assert [message.parts[0].text for message in sample.messages] == ["book", "Paris", "monday"]
        assert len({message.task_id for message in sample.messages}) == 1


async def test_input_is_asked_of_an_agent_and_with_nobody_to_ask_fails_at_once():
    async with sample_server(streaming=False) as sample:
        app = calling(sample.url)
        app.config["a2a"]["guided"] = {"url": sample.url, "ask": "guide"}

        @app.agent
        async def guide(ctx, question: str) -> str:
            return {"Where to?": "Paris", "When?": "today"}[question]

        async with app.test() as fabric:
            assert await fabric.ask("guided", "book") == "TODAY"
            failure = await failure_of(fabric.ask("remote", "book"))
            assert "needs input: Where to?" in str(failure) and "a2a.remote.ask" in str(failure)
            assert await sample.cancelled.get() == sample.messages[-1].task_id


async def test_a_key_keeps_one_remote_context_and_the_trace_goes_along():
    trace_id = 0x4BF92F3577B34DA6A3CE929D0E0E4736
    span = trace.NonRecordingSpan(trace.SpanContext(trace_id, 7, True, trace.TraceFlags(1)))
    async with sample_server() as sample, calling(sample.url).test() as fabric:
        with trace.use_span(span):
            for key in ("a", "a", "b"):
                await fabric.ask("remote", "text", key=key)
        first, second, third = (message.context_id for message in sample.messages)
        assert first == second != third
        assert {headers["traceparent"].split("-")[1] for headers in sample.headers} == {f"{trace_id:032x}"}


async def test_a_card_cannot_send_the_token_elsewhere_nor_an_answer_pass_the_limit():
    with closed_port() as port:
        async with sample_server(card_url=f"http://127.0.0.1:{port}") as sample:
            app = calling(sample.url, {"limits": {"payload": 10_000}})
            app.config["a2a"]["told"] = {"url": sample.url, "endpoint": sample.url}
            async with app.test() as fabric:
                assert "Set a2a.remote.endpoint" in str(await failure_of(fabric.ask("remote", "hello")))
                assert await fabric.ask("told", "hello") == "Hello World"
                assert "limits.payload" in str(await failure_of(fabric.ask("told", "huge")))
                with pytest.raises(Rejected, match="nothing has the address"):
                    await fabric.tell("system:a2a", {"remote": "told", "task": "another's"})


@pytest.mark.parametrize(
    ("remote", "cause"),
    [
        ({"own": {"url": "http://127.0.0.1:1"}}, "a2a.own: the app has an agent of this name"),
        ({"far": {}}, "a2a.far.url: Field required"),
        ({"far": {"url": "127.0.0.1:1"}}, "must be a URL"),
        ({"far": {"url": f"http://me:{SECRET}@127.0.0.1"}}, "Give secrets as `token`"),
        ({"far": {"url": "http://127.0.0.1", "token": f"{SECRET}\nx: y"}}, "one line of ASCII"),
        ({"far": {"url": "http://127.0.0.1", "ask": "far"}}, "its own questions"),
    ],
)
def test_a_faulty_entry_names_its_cause_and_no_secret(remote, cause):
    app = App("test", config={"a2a": remote})

    @app.agent
    async def own(ctx, text: str) -> None: ...

    with pytest.raises(ConfigError, match=cause) as raised:
        app.plan()
    assert SECRET not in str(raised.value)


async def test_a_test_replaces_a_remote_agent_whose_url_is_in_the_environment():
    async def stand_in(ctx, text):
        return "stood in"

    async with calling("${REMOTE_URL}").test(replace={"remote": stand_in}) as fabric:
        assert await fabric.ask("remote", "hello") == "stood in"
