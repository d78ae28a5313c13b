"""`Inbox` for code with no event loop."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from reach_fabric.fabric.client.inbox import InboxPage

if TYPE_CHECKING:
    from reach_fabric.fabric.client.blocking import SyncFabric


class SyncInbox:
    def __init__(self, fabric: "SyncFabric") -> None:
        self._run = fabric._run

    def page(
        self, person: str, *, limit: int = 20, before: int | None = None, unread: bool = False
    ) -> InboxPage:
        return self._run(lambda fabric: fabric.inbox.page(person, limit=limit, before=before, unread=unread))

    def mark_read(self, person: str, ids: str | Iterable[str]) -> int:
        return self._run(lambda fabric: fabric.inbox.mark_read(person, ids))

    def mark_all_read(self, person: str) -> int:
        return self._run(lambda fabric: fabric.inbox.mark_all_read(person))
