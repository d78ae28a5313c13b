"""A research pipeline of pydantic-ai agents: a planner, researchers that work in parallel, and a writer.

python -m examples.research "Why do cities flood?"
"""

import asyncio
import sys
from itertools import count
from typing import Any

import pydantic_ai
from pydantic import BaseModel
from pydantic_ai import Agent, ModelResponse, ModelRetry
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models import Model
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.wrapper import WrapperModel

from examples.endpoint import model_endpoint, model_name
from reach_fabric import App, Context, Rejected, Retry, Tool

app = App("research")


class Finding(BaseModel):
    answer: str
    caveats: list[str]


class Outline(BaseModel):
    title: str
    points: list[str]


class Report(BaseModel):
    title: str
    paragraphs: list[str]


class DurableModel(WrapperModel):
    """Makes each request of one run a step, so that a rerun gets the same responses and pays for none."""

    def __init__(self, wrapped: Model, ctx: Context) -> None:
        super().__init__(wrapped)
        self.ctx, self.turns = ctx, count(1)

    async def request(self, *args: Any, **kwargs: Any) -> ModelResponse:
        # The messages hold timestamps, which differ in a rerun, so a request is known by its turn.
        key = f"turn {next(self.turns)}"
        return await self.ctx.step(
            super().request, *args, idempotency_key=key, returns=ModelResponse, **kwargs
        )


def as_pydantic_tool(tool: Tool) -> pydantic_ai.Tool:
    async def call(**arguments: Any) -> Any:
        try:
            return await tool.call(arguments)
        except Rejected as error:
            raise ModelRetry(str(error)) from error

    return pydantic_ai.Tool.from_schema(call, tool.name, tool.description, tool.parameters)


def llm(name: str, output_type: type[BaseModel], instructions: str) -> Agent[None, Any]:
    return Agent(
        OpenAIChatModel(model_name()),
        name=name,
        output_type=output_type,
        instructions=instructions,
        capabilities=[Instrumentation()],
    )


@app.agent(name="researcher")
class Researcher:
    """Answer one narrow question."""

    def __init__(self) -> None:
        self.llm = llm("answer", Finding, "Answer in a few sentences, and list what you are unsure of.")

    async def __call__(self, ctx: Context, question: str) -> Finding:
        ctx.progress(f"looking into {question}")
        return (await self.llm.run(question)).output


@app.agent(name="writer")
class Writer:
    """Turn an outline into a short report."""

    def __init__(self) -> None:
        self.llm = llm("write", Report, "Write one paragraph for each point of this outline.")

    async def __call__(self, ctx: Context, outline: Outline) -> Report:
        ctx.progress(f"writing up {len(outline.points)} points")
        return (await self.llm.run(outline.model_dump_json())).output


@app.agent(name="planner")
class Planner:
    """Research a topic, and report on it."""

    def __init__(self) -> None:
        self.llm = llm("plan", Outline, "Put two to four questions to the researcher, then outline a report.")

    async def __call__(self, ctx: Context, topic: str) -> Report:
        tools = (await ctx.tools()).only(Researcher.name)
        if not tools:
            raise Retry(after=1)  # Only agents that are up are listed.
        ctx.progress(f"planning {topic}")
        run = await self.llm.run(
            topic,
            model=DurableModel(self.llm.model, ctx),
            toolsets=[pydantic_ai.FunctionToolset([as_pydantic_tool(tool) for tool in tools.values()])],
        )
        return await ctx.ask(Writer, run.output)


async def main(topic: str) -> None:
    async with app.run() as fabric:
        task = await fabric.submit(Planner, topic)
        async for event in task.events(tree=True):
            if event.kind == "progress":
                print(f"{event.agent}: {event.text}")
        report = await task.result()
    print(f"\n# {report.title}", *report.paragraphs, sep="\n\n")


if __name__ == "__main__":
    with model_endpoint():
        asyncio.run(main(" ".join(sys.argv[1:]) or "Why do cities flood?"))
