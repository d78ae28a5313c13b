"""The handler of every task to an audience. It works in short stints, each topping up the window of sends.

Between two it holds nothing, and the store wakes it when half of the window has ended. All that it knows is
in the store and the snapshot, so any replica goes on from where another was killed.
"""

import asyncio
from typing import Any, NoReturn

from msgspec import json

from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.audiences import snapshots
from reach_fabric.fabric.audiences.tidying import tidy
from reach_fabric.fabric.history.files import Files, files_of
from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.host.signals import claim_of, session_of
from reach_fabric.fabric.routing.route import Route
from reach_fabric.fabric.store.campaigns import Frozen, Record, Rest, Run
from reach_fabric.fabric.target import message_codec
from reach_fabric.protocols.address import AUDIENCE, CAMPAIGNS
from reach_fabric.protocols.campaigns import CampaignSettings, Counts
from reach_fabric.protocols.content import Message, Question, parse_message
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.errors import Rejected, TaskGone
from reach_fabric.protocols.goal import with_goal_named
from reach_fabric.protocols.outcomes import Permanent
from reach_fabric.protocols.wording import clip

_ROWS_AT_ONCE, _CALLS_A_STINT, _CACHED_GROUPS = 128, 128, 16
_BRIEF, _FIRST_PAUSE, _LONGEST_PAUSE, _PAUSE_FOR_ROOM = 100, 1000, 60_000, 2000
"""Milliseconds until the window is looked through for sends that are held, if it has not drained by then."""
_CHANNELS_FAULT = ("outage", "quota")


class Runner:
    def __init__(self, settings: CampaignSettings) -> None:
        self._settings, self._half = settings, settings.window // 2
        self._groups: dict[str, tuple[int, list[str | None]]] = {}
        """By campaign, the row group that it has come to."""

    async def __call__(self, ctx: Context, payload: Any) -> Counts | None:
        if ctx.address == CAMPAIGNS:
            await tidy(session_of(ctx))
            return None
        run = Run(session_of(ctx).store, claim_of(ctx))
        try:
            now, record = await run.load()
        except TaskGone:
            why = "a task cannot be handed to an audience" if ctx.handoffs else "its snapshot was deleted"
            raise Permanent(why) from None
        if record.ended:
            raise Permanent("a rerun has taken its place")
        if record.snapshot is None:
            await self._freeze(ctx, run, record, parse_message(payload))
            now, record = await run.load()
        if record.due and record.due > now and record.rows:
            _rest(ctx, run, record, Rest(pause=record.due - now))
        record, rest = await self._work(files_of(session_of(ctx)), run, record)
        if record.has_more or record.sending or record.held:
            _rest(ctx, run, record, rest)
        self._groups.pop(record.id, None)
        return Counts(**record.counts)

    async def _freeze(self, ctx: Context, run: Run, record: Record, message: Message) -> None:
        from reach_fabric.fabric.audiences.expression import parse
        from reach_fabric.fabric.audiences.selection import select

        if isinstance(message, Question):
            raise Permanent("an audience takes a message, not a question")
        store, files = session_of(ctx).store, files_of(session_of(ctx))
        expression = parse(record.to.removeprefix(AUDIENCE))
        name = snapshots.name_of(*claim_of(ctx))
        with files.scratch() as folder:
            try:
                with (folder / "chosen").open("wb") as chosen:
                    async for ids in select(store, expression, record.as_of, record.id):
                        chosen.write("".join(f"{person_id}\n" for person_id in ids).encode())
            except Rejected as error:
                raise Permanent(str(error)) from None
            rows = await asyncio.to_thread(snapshots.write, files, name, folder / "chosen")
        frozen = Frozen(name, rows, _title(message), round(self._settings.days * 86_400_000))
        await run.freeze(frozen, message_codec().dump(with_goal_named(message, record.id), ctx.limits))

    async def _work(self, files: Files, run: Run, record: Record) -> tuple[Record, Rest]:
        pause = min(max(2 * (record.pause or 0), _FIRST_PAUSE), _LONGEST_PAUSE)
        if record.sending > (self._half if record.has_more else 0) and await self._set_aside(run, record):
            pause, (_, record) = _BRIEF, await run.load()
        elif record.sending <= self._half and record.has_more:
            pause = _FIRST_PAUSE
        if record.sending <= self._half:
            for _ in range(_CALLS_A_STINT):
                if record.paused or not record.has_more or record.sending >= self._settings.window:
                    break
                is_full = await run.start_sends(
                    record.next, self._settings.window, await self._rows(files, record)
                )
                _, record = await run.load()
                if is_full:
                    return record, Rest(pause=_PAUSE_FOR_ROOM, waits_for="room in Redis")
        if not record.has_more:
            return record, Rest(pause=pause if record.sending else None)
        is_at_limit = record.held >= self._settings.held
        waits_for = "held messages to go (campaigns.held)" if is_at_limit else None
        return record, Rest(pause=pause, refill_at=self._half, waits_for=waits_for)

    async def _set_aside(self, run: Run, record: Record) -> bool:
        """One person's night must keep no other waiting. What waits for a channel stays and sets the pace."""
        waiting = [send for send, route in await run.waiting_sends() if not _waits_for_a_channel(route)]
        if moved := waiting[: max(self._settings.held - record.held, 0)]:
            await run.set_aside(moved)
        return bool(moved)

    async def _rows(self, files: Files, record: Record) -> list[str | None]:
        assert record.snapshot
        offset = record.next % snapshots.ROW_GROUP
        start, persons = self._groups.pop(record.id, (None, []))
        if start != record.next - offset:
            start = record.next - offset
            persons = await asyncio.to_thread(snapshots.read, files, record.snapshot, start)
        self._groups[record.id] = record.next - offset, persons
        if len(self._groups) > _CACHED_GROUPS:
            del self._groups[next(iter(self._groups))]
        return persons[offset : offset + _ROWS_AT_ONCE]


def _waits_for_a_channel(stored_route: str | None) -> bool:
    route = Route.read(stored_route)
    holds = [note.rule for note, _ in route.notes if note.outcome == "held"]
    return not route.record and bool(holds) and holds[-1] in _CHANNELS_FAULT


def _title(message: Message) -> str:
    return clip(
        " ".join((message.origin.template if message.origin else message.title or message.plain).split()), 80
    )


def _rest(ctx: Context, run: Run, record: Record, rest: Rest) -> NoReturn:
    counts = Counts(**record.counts)
    fraction = counts.ended / max(counts.members, 1)
    rest.percent = int(fraction * 100)
    if rest.percent != record.percent:
        body = json.encode({"fraction": fraction, **counts.model_dump()}).decode()
        rest.progress = Envelope("progress", text=str(counts), body=body)
    run.rest(rest)
    ctx._attempt.interrupt()
    raise asyncio.CancelledError


def campaign_agent(settings: CampaignSettings) -> Agent[Any, Any]:
    options = {"name": CAMPAIGNS, "replicas": (0, 1), "concurrency": 16, "attempts": 8}
    agent: Agent[Any, Any] = Agent(Runner, options, address=CAMPAIGNS, arguments=(settings,))
    agent.at_home = True
    return agent
