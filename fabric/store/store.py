"""The script's operations, typed. Each Lua file states its own contract."""

import asyncio
from collections.abc import Callable
from typing import Any

import msgspec

from reach_fabric.fabric.store.batches import OnVerdict, Outage
from reach_fabric.fabric.store.inbox import Inbox
from reach_fabric.fabric.store.link import Link
from reach_fabric.fabric.store.records import (
    Claim,
    EventPage,
    JournalEntry,
    Notice,
    TaskRecord,
    WaitRecord,
)
from reach_fabric.fabric.store.refusals import error_for, is_trouble
from reach_fabric.fabric.store.script import APPS_KEY
from reach_fabric.fabric.store.server import ask_once
from reach_fabric.fabric.store.settings import Settings
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.errors import Unconfirmed
from reach_fabric.protocols.health import HealthTable, Heartbeat, Overview
from reach_fabric.protocols.outcomes import Outcome


class Store:
    """Methods that take `on_verdict` or return nothing only queue their operation, in the order called."""

    def __init__(
        self,
        url: str,
        app: str,
        *,
        patient: bool,
        on_notice: Callable[[Notice], None],
        on_reconnect: Callable[[], None],
    ) -> None:
        self.app, self.link = app, Link(url, app, patient=patient)
        self.link.on_notices, self.link.on_reconnect = Inbox(self.link, on_notice).receive, on_reconnect
        self._send = self.link.send

    async def open(self, settings: Settings | None = None) -> Settings:
        """Connect under the given settings, or else under the deployed ones."""
        await self.link.open()
        try:
            settings = settings or Settings.from_script(await self.call("settings"))
            self.link.server.require_fit(self.link.url, settings.relaxed)
        except BaseException:
            await self.link.close()
            raise
        self.link.relaxed = settings.relaxed
        return settings

    async def close(self) -> None:
        """Give what is queued a moment to get out."""
        try:
            await asyncio.wait([self.link.call(("goodbye",))], timeout=1)
        finally:
            await self.link.close()

    async def check(self, verdict: Any) -> Any:
        if is_trouble(verdict):
            raise await error_for(verdict, self.link)
        return verdict

    async def call(self, *operation: Any) -> Any:
        return await self.check(await self.link.call(operation))

    async def confirmed(self, verdict: Any, task_id: str, repeat: Callable[[], Any]) -> Any:
        """Like `check`, for an operation that may have been written although no answer came."""
        if isinstance(verdict, Outage) and verdict.sent:
            message = f"{verdict.message}, so it is not known whether this was stored for task {task_id}"
            raise Unconfirmed(f"{message}. `await error.repeat()` is safe.", task_id, repeat)
        return await self.check(verdict)

    async def _change(self, name: str, task_id: str, *more: Any) -> bool:
        verdict = await self.link.call((name, task_id, *more))
        return bool(await self.confirmed(verdict, task_id, lambda: self._change(name, task_id, *more)))

    # Callers

    def post(self, envelope: Envelope, watch: bool, on_verdict: OnVerdict) -> None:
        self._send(("post", envelope, watch), on_verdict, envelope)

    def watch(self, task_id: str, on_verdict: OnVerdict) -> None:
        self._send(("watch", task_id), on_verdict)

    async def cancel(self, task_id: str, *claim: str | int) -> bool:
        return await self._change("cancel", task_id, *claim)

    async def replay(self, task_id: str) -> bool:
        return await self._change("replay", task_id)

    async def discard(self, task_id: str) -> bool:
        return await self._change("discard", task_id)

    async def read_events(self, task_id: str, cursor: int, tree: bool) -> EventPage | None:
        """None during an outage."""
        verdict = await self.link.call(("read_events", task_id, cursor, tree))
        return None if isinstance(verdict, Outage) else msgspec.convert(await self.check(verdict), EventPage)

    # Handlers, each fenced by its task's id and run

    def delegate(
        self, task_id: str, run: int, envelope: Envelope, awaits: bool, on_verdict: OnVerdict
    ) -> None:
        self._send(("delegate", task_id, run, envelope, awaits), on_verdict, envelope)

    def await_child(self, task_id: str, run: int, child_id: str, on_verdict: OnVerdict | None = None) -> None:
        self._send(("await", task_id, run, child_id), on_verdict)

    def withdraw(self, task_id: str, run: int, child_id: str, *, cancel: bool) -> None:
        self._send(("withdraw", task_id, run, child_id, cancel))

    def acknowledge_failure(self, child_id: str) -> None:
        self._send(("discard", child_id))

    def report(self, task_id: str, run: int, envelopes: list[Envelope], on_verdict: OnVerdict) -> None:
        self._send(("report", task_id, run, envelopes), on_verdict)

    def mark_alone(self, task_id: str, run: int, alone: bool) -> asyncio.Future[Any]:
        return self.link.call(("mark_alone", task_id, run, alone))

    def commit(self, task_id: str, run: int, outcome: Outcome, on_verdict: OnVerdict) -> None:
        if outcome.kind == "done" and outcome == Outcome("done", outcome.envelope):
            self._send(("succeed", task_id, run), on_verdict, outcome.envelope)
        else:
            self._send(("commit", task_id, run, outcome), on_verdict, outcome.envelope)

    async def _pages(self, name: str, task_id: str, count: int) -> list[Any]:
        found, place = [], 0
        while place < count:
            page, place = await self.call(name, task_id, place)
            found += page
        return found

    async def journal(self, task_id: str, children: int) -> list[JournalEntry]:
        return msgspec.convert(await self._pages("journal", task_id, children), list[JournalEntry])

    # Hosts

    async def join(self, heartbeat: Heartbeat, capacity: int) -> None:
        await self.call("join", heartbeat, capacity)

    def set_capacity(self, queue: str, capacity: int) -> None:
        self._send(("set_capacity", queue, capacity))

    def resync(self) -> None:
        self._send(("resync",))

    async def claimed(self, task_id: str, run: int) -> Claim | None:
        found = await self.call("claimed", task_id, run)
        return msgspec.convert(found, Claim) if found else None

    async def leave(self, heartbeat: Heartbeat) -> None:
        """End the caller's lease, with its last counts."""
        self._send(("renew", heartbeat))
        await self.evict(self.link.token, crashed=False)

    async def evict(self, token: str, *, crashed: bool) -> None:
        await self.call("evict", token, crashed)

    # Upkeep

    def sweep(self) -> asyncio.Future[Any]:
        return self.link.call(("sweep",))

    async def now(self) -> int:
        return int(await self.check(await self.sweep()))

    async def announce(self) -> None:
        """Let `connect` find the app without its name."""
        await ask_once(self.link.url, "SADD", APPS_KEY, self.app)

    async def fire(self, schedule: str, due: int, envelope: Envelope | None) -> int:
        return int(await self.call("fire", schedule, due, envelope))

    async def put_health(self, table: HealthTable, lifetime_ms: int) -> None:
        await self.call("put_health", msgspec.json.encode(table).decode(), lifetime_ms)

    async def advance(self, milliseconds: int) -> None:
        await self.call("advance", milliseconds)

    async def next_due(self) -> int | None:
        due = await self.call("next_due")
        return None if due is False else int(due)

    # Looking

    async def describe(self, task_id: str) -> tuple[TaskRecord, list[WaitRecord]]:
        found: tuple[TaskRecord, list[WaitRecord]]
        found = msgspec.convert(await self.call("describe", task_id), tuple[TaskRecord, list[WaitRecord]])
        return found

    async def children(self, task_id: str, count: int) -> list[str]:
        return await self._pages("children", task_id, count)

    async def milestones(self, task_id: str, events: int) -> list[tuple[int, Envelope]]:
        return msgspec.convert(await self._pages("milestones", task_id, events), list[tuple[int, Envelope]])

    async def search(
        self, source: str, wanted: dict[str, Any], most: int, before: str | None
    ) -> tuple[list[str], str | None]:
        ids, place = await self.call("search", source, wanted, most, before or False)
        return list(ids), place or None

    async def owner(self, task_id: str) -> str | None:
        return await self.call("owner", task_id) or None

    async def review(self, first: int, count: int) -> list[str]:
        return list(await self.call("review", first, count))

    async def state(self, address: str, key: str) -> str | None:
        return await self.call("state", address, key) or None

    async def names(self) -> list[str]:
        """The addresses, without the people; none before the first deploy."""
        verdict = await self.link.call(("names",))
        return [] if is_trouble(verdict) else list(verdict)

    async def tools(self) -> list[str]:
        return list(await self.call("tools"))

    async def health(self) -> HealthTable:
        return msgspec.json.decode(await self.call("health") or "{}", type=HealthTable)

    async def overview(self) -> Overview:
        return msgspec.convert(await self.call("overview"), Overview)
