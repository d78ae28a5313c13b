"""The built-in workload: keyed state, trees with steps, tells, retries and messages to people."""

import asyncio
from collections.abc import Iterator
from random import Random

from pydantic import BaseModel

from reach_fabric.app import App
from reach_fabric.drill.load import Job
from reach_fabric.fabric.host.context import Context
from reach_fabric.protocols.content import Message

_ACCOUNTS, _PEOPLE, _PARTS = 200, 50, 4
# No task may fail merely because the drill killed its actor often.
_ATTEMPTS = 100
_WORK = 0.005
"""Seconds, so that a fault finds handlers under way."""

_people = {f"p{number}": {"addresses": {"console": f"p{number}"}} for number in range(_PEOPLE)}
app = App("drill", config={"people": _people})


class Part(BaseModel):
    number: int
    fails_once: bool = False


class Deposit(Part):
    tells_worker: bool = False
    tells_person: str | None = None


class Balance(BaseModel):
    total: int = 0
    deposits: int = 0


async def _work_on(ctx: Context, part: Part) -> None:
    await asyncio.sleep(_WORK)
    if part.fails_once and ctx.attempt == 1:
        raise ConnectionError("the drill makes this attempt fail")


@app.agent(replicas=2, attempts=_ATTEMPTS)
async def worker(ctx: Context, part: Part) -> int:
    await _work_on(ctx, part)
    return part.number


@app.agent(state=Balance, replicas=2, attempts=_ATTEMPTS)
async def account(ctx: Context[Balance], deposit: Deposit) -> int:
    ctx.state.total += deposit.number
    ctx.state.deposits += 1
    if deposit.tells_worker:
        ctx.tell(worker, Part(number=deposit.number), key=ctx.key)
    if deposit.tells_person:
        ctx.tell(f"person:{deposit.tells_person}", Message(f"{ctx.key} holds {ctx.state.total}"))
    await _work_on(ctx, deposit)
    return ctx.state.total


async def split(number: int) -> list[int]:
    return [number + offset for offset in range(_PARTS)]


@app.agent(replicas=2, attempts=_ATTEMPTS)
async def planner(ctx: Context, order: Part) -> int:
    numbers = await ctx.step(split, order.number)
    ctx.progress("split")
    total = sum(await asyncio.gather(*(ctx.ask(worker, Part(number=number)) for number in numbers)))
    await _work_on(ctx, order)
    return await ctx.ask(account, Deposit(number=total), key=f"a{order.number % _ACCOUNTS}")


def load(chance: Random) -> Iterator[Job]:
    while True:
        number, fails_once, kind = chance.randrange(10**6), chance.random() < 0.01, chance.random()
        if kind < 0.15:
            yield Job(planner, Part(number=number, fails_once=fails_once), tasks=_PARTS + 2)
            continue
        person = f"p{chance.randrange(_PEOPLE)}" if kind > 0.92 else None
        deposit = Deposit(number=number, fails_once=fails_once, tells_worker=kind < 0.4, tells_person=person)
        # A message is a task for the router and one for the channel.
        tasks = 1 + deposit.tells_worker + 2 * bool(person)
        yield Job(account, deposit, f"a{chance.randrange(_ACCOUNTS)}", tasks)
