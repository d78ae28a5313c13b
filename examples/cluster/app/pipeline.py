"""The app that cluster.yaml deploys: it spreads texts over the cluster, keeps a total, and tells a person.

ray exec cluster.yaml "reach ask planner '[\\"Rain fell.\\", \\"Rivers rose fast.\\"]'"
"""

import asyncio
import socket

from pydantic import BaseModel

from reach_fabric import App, Context

app = App("pipeline")


class Reading(BaseModel):
    words: int
    machine: str


class Totals(BaseModel):
    texts: int = 0
    words: int = 0


@app.agent(replicas=(3, 6), concurrency=32, handoff="person:editor")
async def reader(ctx: Context, text: str) -> Reading:
    """Count the words of one text."""
    ctx.progress(f"reading on {socket.gethostname()}")
    words = len(text.split())
    await asyncio.sleep(words / 100)  # A model's call would go here.
    ctx.tell(totals, words, key="all")
    return Reading(words=words, machine=socket.gethostname())


@app.agent(state=Totals, replicas=2)
async def totals(ctx: Context[Totals], words: int) -> None:
    ctx.state.texts += 1
    ctx.state.words += words


@app.agent(replicas=3)
async def planner(ctx: Context, texts: list[str]) -> list[Reading]:
    """Read many texts at once."""
    readings = await asyncio.gather(*(ctx.ask(reader, text) for text in texts))
    ctx.tell("person:editor", f"Read {len(texts)} texts, of {sum(r.words for r in readings)} words.")
    return readings
