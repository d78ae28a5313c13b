"""Tasks that were sent through A2A: their messages, states and push configs."""

import asyncio
from functools import partial
from typing import Any, Literal

import msgspec
from msgspec import Struct

from reach_fabric.fabric.store.batches import Outage
from reach_fabric.fabric.store.link import settle
from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.errors import Cause

DialogueState = Literal["working", "asking", "done", "failed", "cancelled"]
Logged = tuple[int, Envelope]
"""An event with its place in the task's log."""


class Viewer(Struct, omit_defaults=True):
    """With neither field, it sees every dialogue."""

    address: str | None = None
    owner: str | None = None


class Opening(Struct, omit_defaults=True):
    owner: str
    context: str
    message: str
    push: tuple[str, str] | None = None
    """A config's id, and the config sealed."""


class Filter(Struct, omit_defaults=True):
    owner: str
    address: str
    context: str | None = None
    state: DialogueState | None = None
    since: int | None = None


class DialogueRecord(Struct):
    id: str
    context: str
    state: DialogueState
    at: int
    """When it entered this state."""
    change: int
    """Counts its changes of state."""
    history: list[str | Logged]
    """The caller's messages and the questions to it, the newest first."""
    answered: str | None = None
    """The digest of the message that answered its last question."""
    logged: int = 0
    run: int = 0
    note: Logged | None = None
    """The open question, or else the latest progress."""
    result: str | None = None
    causes: list[Cause] = []


class Page(Struct):
    records: list[DialogueRecord]
    total: int
    next: str = ""


class Dialogues:
    def __init__(self, store: Store, viewer: Viewer) -> None:
        self._store, self._viewer = store, viewer

    def open(self, envelope: Envelope, opening: Opening) -> asyncio.Future[Any]:
        """The future gets the verdict of a post."""
        stored = asyncio.get_running_loop().create_future()
        self._store.link.send(("open_dialogue", envelope, opening), partial(settle, stored), envelope)
        return stored

    async def read(self, task_id: str, history: int = 0, *, with_result: bool = True) -> DialogueRecord:
        found = await self._store.call("dialogue", task_id, self._viewer, history, with_result, False)
        return msgspec.convert(found, DialogueRecord)

    async def read_unless_working(self, task_id: str, history: int) -> DialogueRecord | None:
        """After None, this process is told of the task's next event, or of the end of an outage."""
        verdict = await self._store.link.call(("dialogue", task_id, self._viewer, history, True, True))
        if isinstance(verdict, Outage) or verdict == 0:
            return None
        return msgspec.convert(await self._store.check(verdict), DialogueRecord)

    async def page(self, matching: Filter, after: str, count: int, history: int, with_results: bool) -> Page:
        found = await self._store.call(
            "list_dialogues", matching, after or False, count, history, with_results
        )
        return msgspec.convert(found, Page)

    async def put_push(self, task_id: str, config_id: str, sealed: str | None) -> bool:
        """None deletes it. False if the task has too many."""
        return bool(await self._store.call("put_push", task_id, self._viewer, config_id, sealed or False))

    async def pushes(self, task_id: str) -> dict[str, str]:
        flat = await self._store.call("pushes", task_id, self._viewer)
        return dict(zip(flat[::2], flat[1::2], strict=True))
