"""The examples as a user runs them, and the engine's promises under the frameworks that they use."""

import asyncio
import os
import sys
from pathlib import Path
from typing import TypedDict

import pydantic_ai
import pytest
from aiohttp import web
from langgraph.graph import START, StateGraph
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from examples import research, support_graph
from examples.stand_in import completion, stand_in
from reach_fabric import App
from tests.otlp import spans_of
from tests.servers import http_server

OUTSIDE = ("OPENAI_", "LANGSMITH_", "LANGCHAIN_", "LOGFIRE_", "OTEL_", "REACH_", "RAY_ADDRESS")
PATIENCE = 10
LONG_ENOUGH_TO_LOSE_A_SLOT = 0.3


@pytest.fixture(autouse=True)
def nothing_leaves_the_machine(monkeypatch):
    for name in list(os.environ):
        if name.startswith(OUTSIDE) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")


@pytest.fixture
def run_example(tmp_path):
    async def run(name, **environment):
        """Its output and its spans, which must make one trace."""
        async with http_server() as collector:
            environment |= {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "REACH_DATA_DIR": str(tmp_path)}
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", f"examples.{name}"),
                cwd=Path(__file__).parents[1],
                env=os.environ | environment,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
            )
            try:
                output, errors = await asyncio.wait_for(process.communicate(), 90)
            finally:
                if process.returncode is None:
                    process.kill()
                    await process.wait()
            assert process.returncode == 0, errors.decode()
            spans = spans_of(collector)
        assert len({span.trace_id for span in spans}) == 1
        return output.decode(), spans

    return run


def agents_above(spans, name):
    """For each span of this name, the fabric's agents that it descends from, the outermost first."""
    by_id = {span.span_id: span for span in spans}

    def path(span):
        if span is None:
            return []
        is_ours = "gen_ai.agent.name" in span.attributes and "reach.attempt" in span.attributes
        return path(by_id.get(span.parent_id)) + [span.attributes.get("gen_ai.agent.name")] * is_ours

    return sorted(" > ".join(path(span)) for span in spans if span.name == name)


async def test_research_prints_a_report_and_nests_pydantic_ai_in_the_trace(run_example):
    output, spans = await run_example("research")

    assert "researcher: looking into <first question>\n" in output
    assert "researcher: looking into <second question>\n" in output
    assert output.endswith("# <stand-in title>\n\n<stand-in paragraphs 1>\n\n<stand-in paragraphs 2>\n")
    assert agents_above(spans, "invoke_agent plan") == ["planner"]
    assert agents_above(spans, "chat stand-in") == [
        *["planner"] * 2,
        *["planner > researcher"] * 2,
        "planner > writer",
    ]


async def test_the_graph_uses_a_named_endpoint_and_nests_its_nodes_in_the_trace(run_example, model):
    output, spans = await run_example("support_graph", OPENAI_MODEL="chosen", OPENAI_API_KEY="")

    assert output == "<stand-in answer to: Where is order 1042? Order 1042 left the warehouse on Monday.>\n"
    assert model.received.get_nowait().json["model"] == "chosen"
    for name in ("LangGraph", "find_numbers", "look_up", "draft"):
        assert agents_above(spans, name) == ["support"]
    assert agents_above(spans, "invoke_agent orders") == ["support > orders"]


async def test_the_reader_starts_over_after_a_cut_stream_and_both_calls_are_in_the_trace(run_example):
    output, spans = await run_example("streaming")

    assert output.splitlines() == [
        "<stand-in answer to: Explain the actor",
        "[cut off, starting over]",
        "<stand-in answer to: Explain the actor model in three sentences.>",
    ]
    assert agents_above(spans, "ChatCompletion") == ["chat", "chat"]


@pytest.fixture
async def model(monkeypatch):
    """The stand-in's answers, from a server that keeps each request and answers while `open` is set."""

    async def answer(request):
        await server.open.wait()
        return web.json_response(completion(await request.json()))

    async with http_server() as server:
        server.usual, server.open = answer, asyncio.Event()
        server.open.set()
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        monkeypatch.setenv("OPENAI_MODEL", "stand-in")
        yield server


class Slow:
    """Stands in for an agent, and answers once `release` is set."""

    def __init__(self, result):
        self.asked, self.release, self._result = asyncio.Queue(), asyncio.Event(), result

    async def handle(self, ctx, payload):
        self.asked.put_nowait(payload)
        await self.release.wait()
        return self._result


async def take(queue, count=1):
    async with asyncio.timeout(PATIENCE):
        return [await queue.get() for _ in range(count)]


def with_one_slot(agent):
    app = App("one-slot")
    return app, app.agent(agent.handler, name=agent.name, concurrency=1)


async def test_a_pydantic_ai_tool_that_waits_for_a_subtask_gives_up_the_slot(model):
    app, planner = with_one_slot(research.Planner)
    app.agents |= {agent.name: agent for agent in (research.Researcher, research.Writer)}
    slow = Slow(research.Finding(answer="", caveats=[]))

    async with app.test(replace={research.Researcher: slow.handle}) as fabric:
        tasks = [await fabric.submit(planner, topic) for topic in ("floods", "fires")]
        await take(slow.asked, 4)
        slow.release.set()
        assert [(await task.result(PATIENCE)).title for task in tasks] == ["<stand-in title>"] * 2


async def test_a_langgraph_node_that_waits_for_a_subtask_gives_up_the_slot(model):
    app, support = with_one_slot(support_graph.Support)
    slow = Slow("It is late.")
    app.agent(slow.handle, name="orders")

    async with app.test() as fabric:
        tasks = [await fabric.submit(support, f"Where is {number}?") for number in (1042, 1043)]
        assert await take(slow.asked, 2) == [1042, 1043]
        slow.release.set()
        assert all(["It is late." in await task.result(PATIENCE) for task in tasks])


async def side_by_side_in_pydantic_ai(*branches):
    tools = [pydantic_ai.Tool(branch) for branch in branches]
    with stand_in() as url:
        provider = OpenAIProvider(base_url=url)
        await pydantic_ai.Agent(OpenAIChatModel("stand-in", provider=provider), tools=tools).run("Go.")


async def side_by_side_in_langgraph(*branches):
    class State(TypedDict):
        pass

    def node(branch):
        async def run(state):
            await branch()

        return run

    graph = StateGraph(State)
    for branch in branches:
        graph.add_node(branch.__name__, node(branch)).add_edge(START, branch.__name__)
    await graph.compile().ainvoke({})


async def call_through_pydantic_ai():
    await pydantic_ai.Agent(OpenAIChatModel("stand-in")).run("Hello.")


async def call_through_openai():
    async with AsyncOpenAI() as client:
        await client.chat.completions.create(model="stand-in", messages=[{"role": "user", "content": "Hi."}])


@pytest.mark.parametrize(
    ("side_by_side", "call_model"),
    [
        (side_by_side_in_pydantic_ai, call_through_pydantic_ai),
        (side_by_side_in_langgraph, call_through_openai),
    ],
    ids=["pydantic-ai", "langgraph"],
)
async def test_a_model_call_in_flight_keeps_the_slot_while_another_branch_waits(
    model, side_by_side, call_model
):
    app, slow = App("one-slot"), Slow("done")
    app.agent(slow.handle, name="slow")

    @app.agent(concurrency=1)
    async def worker(ctx, is_busy: bool):
        async def delegate():
            await ctx.ask("slow")

        if is_busy:
            await side_by_side(delegate, call_model)

    model.open.clear()
    async with app.test() as fabric:
        busy = await fabric.submit(worker, True)
        await take(slow.asked)
        await take(model.received)
        other = await fabric.submit(worker, False)
        with pytest.raises(TimeoutError):
            await other.result(LONG_ENOUGH_TO_LOSE_A_SLOT)

        model.open.set()
        await other.result(PATIENCE)
        slow.release.set()
        await busy.result(PATIENCE)


@pytest.mark.parametrize(
    ("held", "result", "asks"),
    [
        (research.Researcher, research.Finding(answer="", caveats=[]), 2),
        (research.Writer, research.Report(title="<stand-in title>", paragraphs=[]), 1),
    ],
    ids=["during research", "during writing"],
)
async def test_a_restarted_planner_repeats_no_finished_model_call(model, held, result, asks):
    slow = Slow(result)

    async with research.app.test(replace={held: slow.handle}) as fabric:
        task = await fabric.submit(research.Planner, "floods")
        await take(slow.asked, asks)
        await fabric.restart()
        slow.release.set()
        assert (await task.result(PATIENCE)).title == "<stand-in title>"
        assert len({event.run async for event in task.events() if event.kind == "progress"}) == 2

    requests = [request.json["messages"] for request in await take(model.received, model.received.qsize())]
    planning = [messages for messages in requests if messages[1]["content"] == "floods"]
    assert [messages[-1]["role"] for messages in planning] == ["user", "tool"]
    assert len(requests) == len(planning) + 3 - asks
