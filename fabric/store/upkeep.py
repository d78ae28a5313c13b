"""The operations of a channel's recurring jobs, and its callbacks that could not be read."""

from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

from reach_fabric.fabric.store.store import Store

Job = Literal["status", "poll", "quota", "replay"]


class Turn(Struct):
    now: int
    cursor: str | None = None


class JobEnding(Struct, omit_defaults=True):
    pause: int | None = None
    """Milliseconds before it may run again."""
    error: str | None = None


class Awaited(Struct):
    id: str
    state: str | None = None
    """None once the delivery's task is trimmed."""
    at: int = 0
    provider_id: str | None = None
    address: str | None = None


class JobRecord(Struct):
    name: Job
    ran: int | None = None
    due: int | None = None
    error: str | None = None


class Standing(Struct):
    jobs: list[JobRecord]
    awaited: int
    unread: int

    def job(self, name: Job) -> JobRecord:
        return next((job for job in self.jobs if job.name == name), JobRecord(name))


async def jobs_due(store: Store, jobs: list[tuple[str, Job]]) -> list[int | None]:
    """For each, the milliseconds until it may run, if it has work."""
    return [None if wait is False else wait for wait in await store.call("jobs_due", jobs)]


class ChannelStore:
    def __init__(self, store: Store, channel: str) -> None:
        self._store, self._channel = store, channel

    async def _call(self, name: str, *more: Any) -> Any:
        return await self._store.call(name, self._channel, *more)

    async def take(self, job: Job, owner: str) -> Turn | None:
        return msgspec.convert(await self._call("take_job", job, owner) or None, Turn | None)

    async def hold(self, job: Job, owner: str, cursor: str | None = None) -> bool:
        return bool(await self._call("hold_job", job, owner, False if cursor is None else cursor))

    def end(self, job: Job, owner: str, ending: JobEnding | None) -> None:
        self._store.link.send(("end_job", self._channel, job, owner, ending or False))

    async def request(self, job: Job) -> None:
        await self._call("request_job", job)

    async def standing(self) -> Standing:
        return msgspec.convert(await self._call("channel_upkeep", get_args(Job)), Standing)

    async def trail(self, delivery_id: str) -> Awaited:
        return msgspec.convert(await self._call("trail", delivery_id), Awaited)

    async def awaited_now(self) -> list[Awaited]:
        return msgspec.convert(await self._call("awaited_now"), list[Awaited])

    async def looked_at(self, delivery_ids: list[str], alert: dict[str, Any]) -> bool:
        """Whether one of them was overdue, and that alert is news."""
        return bool(await self._call("looked_at", delivery_ids, alert))

    async def quota_count(self, day_ends: int) -> int:
        return int(await self._call("quota_count", day_ends))

    async def correct_quota(self, day_ends: int, change: int) -> None:
        await self._call("correct_quota", day_ends, change)

    async def keep_unread(self, digest: str, callback: str) -> None:
        await self._call("keep_unread", digest, callback)

    async def drop_unread(self, digest: str) -> None:
        await self._call("drop_unread", digest)

    async def unread(self) -> list[tuple[str, str]]:
        return [(digest, callback) for digest, callback in await self._call("unread")]

    async def bind_nonce(self, nonce: str, digest: str) -> bool:
        """Whether no other body has come with it."""
        return bool(await self._call("bind_nonce", nonce, digest))
