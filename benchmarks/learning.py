"""How much of the gap in open rate learning closes, in a simulation: `python -m benchmarks.learning`.

People are made up, each with a chance of opening a message on each channel. The router's own code reads the
store and decides, and the store's own Lua counts the sends and opens. Only the tasks between them are left
out, for speed: `through_engine` puts them back.
"""

import argparse
import asyncio
import random
import statistics
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import msgspec
from redis.asyncio import Redis

from reach_fabric import App, Message, TestFabric
from reach_fabric.fabric.delivery.receipts import record_receipt
from reach_fabric.fabric.routing.case import Cases
from reach_fabric.fabric.routing.decide import decide
from reach_fabric.fabric.routing.learning import watch_of
from reach_fabric.fabric.store import script
from reach_fabric.protocols.channel import Receipt

TARGET = 0.7
HOUR, DAY = 3_600_000, 86_400_000
CHANNELS = ("chat", "mail", "app", "board")
DELAYS = (HOUR // 12, 2 * HOUR, 8 * HOUR)
QUICKNESS = {"chat": (8, 1, 1), "mail": (2, 5, 3), "app": (1, 3, 6), "board": (1, 1, 1)}
"""How often an open on each channel comes after each of the delays."""
MESSAGE = Message("News")


@dataclass(frozen=True)
class Reader:
    rates: tuple[float, ...]
    """By channel, in the order of their addresses."""
    tags: tuple[str, ...] = ()
    later: tuple[float, ...] | None = None
    """Their rates from a third of the way on."""


def one_favourite(dice: random.Random) -> Reader:
    favourite = dice.randrange(3)
    return Reader(tuple(dice.uniform(*((0.5, 0.8) if c == favourite else (0.05, 0.25))) for c in range(3)))


def unrelated(dice: random.Random) -> Reader:
    return Reader(tuple(dice.betavariate(1, 2) for _ in range(3)))


def two_habits(dice: random.Random) -> Reader:
    return Reader(tuple(dice.betavariate(0.6, 0.9) for _ in range(2)))


def keen_or_not(dice: random.Random) -> Reader:
    keenness = dice.betavariate(2, 2)
    return Reader(tuple(keenness * dice.betavariate(*shape) for shape in ((2, 3), (3, 2), (1, 2), (1, 4))))


def by_group(dice: random.Random) -> Reader:
    group = dice.randrange(4)
    usual = ((0.5, 0.2, 0.2), (0.15, 0.45, 0.1), (0.2, 0.25, 0.55), (0.3, 0.35, 0.3))[group]
    return Reader(tuple(dice.betavariate(6 * rate, 6 * (1 - rate)) for rate in usual), (f"group-{group}",))


def seldom_open(dice: random.Random) -> Reader:
    return Reader(tuple(dice.betavariate(0.7, 4) for _ in range(3)))


def changing(dice: random.Random) -> Reader:
    before, after = one_favourite(dice), one_favourite(dice)
    return Reader(before.rates, later=after.rates if dice.random() < 0.5 else None)


@dataclass(frozen=True)
class Population:
    draw: Callable[[random.Random], Reader]
    days_apart: int = 1
    was_tuned_on: bool = False


POPULATIONS = {
    "one favourite": Population(one_favourite, was_tuned_on=True),
    "unrelated rates": Population(unrelated, was_tuned_on=True),
    "two channels": Population(two_habits),
    "four channels": Population(keen_or_not),
    "groups": Population(by_group, days_apart=2),
    "seldom open": Population(seldom_open),
    "weekly": Population(one_favourite, days_apart=7),
    "changing": Population(changing, days_apart=3),
}

_TELL = """
function ops.tell(events)
  for _, event in ipairs(events) do
    event.at, event.sent_at = now, now - event.delay
    listeners.learning(event)
  end
  return 0
end
"""


class Shortcut:
    """Decides as the router does, and tells the store's listener what the channels would."""

    def __init__(self, fabric: TestFabric, redis: Redis) -> None:
        self._session, self._redis, self._cases = fabric._session, redis, Cases()
        self._prefix = script.key_prefix(fabric._plan.name)
        self._sent: dict[str, dict[str, object]] = {}

    async def load(self) -> None:
        library = script.LIBRARY.replace(script.FUNCTION, "simulation")
        await self._redis.function_load(library.replace("\n-- tick: ", f"{_TELL}-- tick: "))

    async def _tell(self, name: str, people: list[str], delay: int) -> None:
        events = [{**self._sent[person], "name": name, "delay": delay} for person in people]
        request = msgspec.msgpack.encode(("tell", events))
        verdicts = await self._redis.fcall("simulation", 1, self._prefix, "simulation", 0, 0, request, "")
        assert msgspec.msgpack.decode(verdicts) == [0], verdicts

    async def _choose(self, person: str) -> str:
        case = await self._cases.open(self._session, None, person, MESSAGE, "normal", None, None, {"id": "0"})
        channel = decide(case).channel
        watched = dict([watch_of(case, MESSAGE, channel)])
        self._sent[person] = {"person": person, "channel": channel, "task": {"watched": watched}}
        return channel

    async def send(self, people: list[str]) -> list[str]:
        channels = await asyncio.gather(*map(self._choose, people))
        await self._tell("sent", people, 0)
        return channels

    async def open(self, people: list[str], delay: int) -> None:
        await self._tell("opened", people, delay)


class Engine:
    def __init__(self, fabric: TestFabric) -> None:
        self._fabric = fabric

    async def send(self, people: list[str]) -> list[str]:
        records = await asyncio.gather(*(self._fabric.ask(f"person:{person}", MESSAGE) for person in people))
        self._records = dict(zip(people, records, strict=True))
        return [record.channel for record in records]

    async def open(self, people: list[str], delay: int) -> None:
        records, session = map(self._records.get, people), self._fabric._session
        await asyncio.gather(*(record_receipt(session, r.channel, Receipt(r.id, "read")) for r in records))


@asynccontextmanager
async def _running(readers: dict[str, Reader], through_engine: bool) -> AsyncIterator[tuple]:
    """Every setting has its default."""
    channels = CHANNELS[: len(next(iter(readers.values())).rates)]
    config = {
        "channels": {name: {"type": "console", "abilities": {"receipts": "read"}} for name in channels},
        "people": {
            person: {"addresses": dict.fromkeys(channels, person), "tags": reader.tags}
            for person, reader in readers.items()
        },
    }
    async with App("simulation", config=config).test() as fabric, Redis.from_url(fabric.redis_url) as redis:
        way = Engine(fabric) if through_engine else Shortcut(fabric, redis)
        if not through_engine:
            await way.load()
        yield way, fabric._session.store


@dataclass(frozen=True)
class Round:
    """One message to everyone. The rates are the mean chance of an open, so luck has no part in them."""

    choices: list[str]
    learned: float
    fixed: float
    best: float


async def simulate(
    population: Population, seed: int, people: int, messages: int, through_engine: bool = False
) -> list[Round]:
    dice = random.Random(seed)
    readers = {f"p{seed}-{number}": population.draw(dice) for number in range(people)}
    rounds: list[Round] = []
    async with _running(readers, through_engine) as (way, store):
        for number in range(messages):
            has_changed = number >= messages // 3
            rates = [
                dict(zip(CHANNELS, (has_changed and reader.later) or reader.rates, strict=False))
                for reader in readers.values()
            ]
            choices = await way.send(list(readers))
            # For the first message nothing is known, so fixed weights choose.
            usual = rounds[0].choices if rounds else choices
            means = (statistics.fmean(map(dict.get, rates, channels)) for channels in (choices, usual))
            rounds.append(Round(choices, *means, statistics.fmean(max(own.values()) for own in rates)))

            opens: dict[int, list[str]] = {delay: [] for delay in DELAYS}
            for person, own, channel in zip(readers, rates, choices, strict=True):
                luck, [delay] = dice.random(), dice.choices(DELAYS, QUICKNESS[channel])
                if luck < own[channel]:
                    opens[delay].append(person)
            for before, delay in zip((0, *DELAYS), DELAYS, strict=False):
                await store.advance(delay - before)
                await way.open(opens[delay], delay)
            await store.advance(population.days_apart * DAY - DELAYS[-1])
    return rounds


def closed(rounds: list[Round]) -> float:
    """The share of the gap between fixed weights and each person's best channel."""
    return sum(one.learned - one.fixed for one in rounds) / sum(one.best - one.fixed for one in rounds)


def messages_needed(rounds: list[Round]) -> int | None:
    """The first message of five in a row that together reach the target."""
    return next((n + 1 for n in range(len(rounds) - 4) if closed(rounds[n : n + 5]) >= TARGET), None)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("populations", nargs="*", metavar="POPULATION", help=", ".join(POPULATIONS))
    parser.add_argument("--people", type=int, default=300)
    parser.add_argument("--messages", type=int, default=90)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    given = parser.parse_args()
    if unknown := set(given.populations) - set(POPULATIONS):
        parser.error(f"no such population: {', '.join(unknown)}")
    print(
        "| Population | Fixed | Learned | Best | Gap closed | Worst seed | From the start | Messages to 70% |"
    )
    print("| --- " * 8 + "|")
    for name in given.populations or POPULATIONS:
        population = POPULATIONS[name]
        runs = [await simulate(population, seed, given.people, given.messages) for seed in given.seeds]
        ends = [one for rounds in runs for one in rounds[-10:]]
        rates = [
            statistics.fmean(getattr(one, rate) for one in ends) for rate in ("fixed", "learned", "best")
        ]
        shares = closed(ends), min(closed(r[-10:]) for r in runs), statistics.fmean(map(closed, runs))
        needed = ", ".join(str(messages_needed(rounds) or "more") for rounds in runs)
        title = f"{name} (tuned on)" if population.was_tuned_on else name
        print(
            f"| {title} | {' | '.join(f'{share:.0%}' for share in (*rates, *shares))} | {needed} |",
            flush=True,
        )


if __name__ == "__main__":
    asyncio.run(main())
