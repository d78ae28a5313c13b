"""`fabric.campaigns`."""

import asyncio
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, Unpack

from reach_fabric.fabric.client.task import Task
from reach_fabric.fabric.store import campaigns
from reach_fabric.fabric.store.campaigns import Record
from reach_fabric.fabric.target import codec_for
from reach_fabric.protocols.address import AUDIENCE
from reach_fabric.protocols.campaigns import Campaign, CampaignState, Counts
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.events import instant
from reach_fabric.protocols.identity import random_id
from reach_fabric.protocols.options import Options, check_count, check_text

if TYPE_CHECKING:
    from reach_fabric.fabric.client.fabric import Fabric

MOST_LISTED = 500
_LOOK_EVERY = 0.2
_NO_RERUN = {
    "open": "this campaign, or a rerun of it, is still open. Wait for its end, or cancel it",
    "unfrozen": "this campaign ended before it had members. Start a new one",
    "too_many": "a campaign has at most 100 reruns. Start a new one",
}


class Campaigns:
    """An id is that of the task sent to `audience:EXPRESSION`. An unknown one raises `TaskGone`."""

    def __init__(self, fabric: "Fabric") -> None:
        self._fabric, self._store, self._owner = fabric, fabric._session.store, fabric._confined_to

    def _checked(self, name: str, text: object) -> str:
        return check_text(name, text, self._fabric._session.limits)

    def _expression(self, audience: object) -> str:
        return self._checked("an audience", audience).removeprefix(AUDIENCE)

    async def count(self, audience: str) -> int:
        """How many members it has now. It reads the whole directory."""
        from reach_fabric.fabric.audiences.expression import parse
        from reach_fabric.fabric.audiences.selection import select

        expression, chosen = parse(self._expression(audience)), set[str]()
        async for ids in select(self._store, expression, await self._store.now()):
            chosen.update(ids)
        return len(chosen)

    async def start(self, audience: str, message: Message | str, **options: Unpack[Options]) -> Task[Counts]:
        """`submit` to that audience, typed."""
        task: Task[Any] = await self._fabric.submit(AUDIENCE + self._expression(audience), message, **options)
        return task

    async def get(self, campaign_id: str) -> Campaign:
        return _shown(*await campaigns.load(self._store, self._checked("an id", campaign_id), self._owner))

    async def list(self, limit: int = 50) -> list[Campaign]:
        """The newest first."""
        now, records = await campaigns.latest(
            self._store, check_count("limit", limit, MOST_LISTED), self._owner
        )
        return [_shown(now, record) for record in records]

    async def watch(self, campaign_id: str) -> AsyncIterator[Campaign]:
        """How it stands now, and again as that changes, until it is over."""
        last = None
        while last is None or last.is_open:
            await asyncio.sleep(_LOOK_EVERY if last else 0)
            if (campaign := await self.get(campaign_id)) != last:
                yield (last := campaign)

    async def _change(self, name: str, campaign_id: str, *more: object, task_id: str | None = None) -> Any:
        operation = name, self._checked("an id", campaign_id), self._owner or False, *more
        return await campaigns.change(self._store, task_id or campaign_id, *operation)

    async def pause(self, campaign_id: str) -> bool:
        """Send nothing more until `resume`, not even what is on hold. Returns whether it changed."""
        return bool(await self._change("pause_campaign", campaign_id, True))

    async def resume(self, campaign_id: str) -> bool:
        return bool(await self._change("pause_campaign", campaign_id, False))

    async def cancel(self, campaign_id: str) -> bool:
        """End it and its open sends, those on hold too. False if it had already ended."""
        return bool(await self._change("cancel_campaign", campaign_id))

    async def rerun(self, campaign_id: str) -> Task[Counts]:
        """Send the same message to those of its members whom neither it nor an earlier rerun reached."""
        task_id = random_id()
        if verdict := await self._change("rerun_campaign", campaign_id, task_id, task_id=task_id):
            raise Rejected(_NO_RERUN[verdict])
        return Task(self._fabric._session, task_id, codec_for(Counts, "the counts"))


def _state(now: int, record: Record) -> CampaignState:
    if record.state or record.paused:
        return record.state or "paused"
    if record.snapshot is None:
        return "freezing"
    return "scheduled" if record.due and record.due > now else "running"


def _shown(now: int, record: Record) -> Campaign:
    counts = Counts(**record.counts)
    return Campaign(
        id=record.id,
        audience=record.to.removeprefix(AUDIENCE),
        title=record.title,
        state=_state(now, record),
        counts=counts,
        sending=record.sending,
        held=record.held,
        fraction=counts.ended / counts.members if counts.members else float(record.state == "done"),
        created=instant(record.created),
        ended=instant(record.ended) if record.ended else None,
        rerun_of=record.rerun_of,
        owner=record.owner,
        waits_for=record.waits_for,
        failures=record.failures,
    )
