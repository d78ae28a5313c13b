"""A LangGraph graph as one agent. It answers a customer, and one of its nodes asks another agent.

python -m examples.support_graph "Where is order 1042?"
"""

import asyncio
import re
import sys
from typing import Literal, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime
from openai import AsyncOpenAI
from openinference.instrumentation.langchain import LangChainInstrumentor

from examples.endpoint import model_endpoint, model_name
from reach_fabric import App, Context

app = App("support")

ORDERS = {1042: "left the warehouse on Monday", 1043: "is waiting for payment"}


@app.agent
async def orders(ctx: Context, number: int) -> str:
    """Tell where an order is."""
    return f"Order {number} {ORDERS.get(number, 'does not exist')}."


class Ticket(TypedDict, total=False):
    question: str
    numbers: list[int]
    facts: list[str]
    reply: str


async def find_numbers(ticket: Ticket) -> Ticket:
    return {"numbers": [int(number) for number in re.findall(r"\b\d{4}\b", ticket["question"])]}


async def after_finding(ticket: Ticket) -> Literal["look_up", "draft"]:
    return "look_up" if ticket["numbers"] else "draft"


async def look_up(ticket: Ticket, runtime: Runtime[Context]) -> Ticket:
    return {"facts": await asyncio.gather(*(runtime.context.ask(orders, n) for n in ticket["numbers"]))}


@app.agent(name="support")
class Support:
    """Answer a customer's question."""

    def __init__(self) -> None:
        # This runs in the agent's own process, which is the one to instrument.
        if not (instrumentor := LangChainInstrumentor()).is_instrumented_by_opentelemetry:
            instrumentor.instrument()
        self.client = AsyncOpenAI()
        graph = StateGraph(Ticket, context_schema=Context)
        graph.add_node(find_numbers).add_node(look_up).add_node(self.draft)
        graph.add_edge(START, "find_numbers").add_conditional_edges("find_numbers", after_finding)
        graph.add_edge("look_up", "draft").add_edge("draft", END)
        self.graph = graph.compile()

    async def draft(self, ticket: Ticket, runtime: Runtime[Context]) -> Ticket:
        prompt = " ".join([ticket["question"], *ticket.get("facts", [])])
        return {"reply": await runtime.context.step(self.complete, prompt, idempotency_key="draft")}

    async def complete(self, prompt: str) -> str:
        instructions = "Answer the customer kindly. Use only the facts that follow their question."
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": prompt}]
        completion = await self.client.chat.completions.create(model=model_name(), messages=messages)
        return completion.choices[0].message.content or ""

    async def __call__(self, ctx: Context, question: str) -> str:
        # No checkpointer: a rerun walks the graph again, and finds its finished subtasks and steps.
        ticket = await self.graph.ainvoke({"question": question}, context=ctx)
        return ticket["reply"]

    async def aclose(self) -> None:
        await self.client.close()


async def main(question: str) -> None:
    async with app.run() as fabric:
        print(await fabric.ask(Support, question))


if __name__ == "__main__":
    with model_endpoint():
        asyncio.run(main(" ".join(sys.argv[1:]) or "Where is order 1042?"))
