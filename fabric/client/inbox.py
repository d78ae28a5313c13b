"""`fabric.inbox`: what an application shows its users of the `inbox` channel."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store import in_app
from reach_fabric.protocols.address import PERSON
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.events import instant
from reach_fabric.protocols.options import check_count, check_text

LARGEST_PAGE, MOST_MARKED = 100, 2000


@dataclass(frozen=True, slots=True)
class InboxMessage:
    id: str
    """The delivery's."""
    message: Message
    """A `Question` if it waits for an answer, or once did."""
    sender: str | None
    conversation: str | None
    channel: str
    sent_at: datetime
    read_at: datetime | None


@dataclass(frozen=True, slots=True)
class InboxPage:
    messages: list[InboxMessage]
    """The newest first."""
    unread: int
    """In the whole inbox."""
    older: int | None
    """Pass it as `before` for the next page. None on the last."""


class Inbox:
    def __init__(self, session: Session) -> None:
        self._session = session

    async def page(
        self, person: str, *, limit: int = 20, before: int | None = None, unread: bool = False
    ) -> InboxPage:
        """A person's messages, or with `unread` only those. Looking marks nothing as read."""
        check_count("limit", limit, LARGEST_PAGE)
        if before is not None:
            check_count("before", before, 2**53)
        page = await in_app.page(self._session.store, self._id_of(person), before, limit, bool(unread))
        older = page.items[-1].cursor if page.has_more else None
        return InboxPage([_shown(item) for item in page.items], page.unread, older)

    async def mark_read(self, person: str, ids: str | Iterable[str]) -> int:
        """Each mark is that message's `read` receipt. Returns how many were unread."""
        listed = [ids] if isinstance(ids, str) else list(ids)
        if len(listed) > MOST_MARKED:
            raise Rejected(f"at most {MOST_MARKED:,} messages are marked at once, not {len(listed):,}")
        checked = [check_text("a message's id", one, self._session.limits) for one in listed]
        return await in_app.mark_read(self._session.store, self._id_of(person), checked)

    async def mark_all_read(self, person: str) -> int:
        return await in_app.mark_read(self._session.store, self._id_of(person), None)

    def _id_of(self, person: str) -> str:
        return check_text("a person's id", person, self._session.limits).removeprefix(PERSON)


def _shown(item: in_app.Item) -> InboxMessage:
    delivery, read_at = Delivery.model_validate_json(item.body), instant(item.read) if item.read else None
    return InboxMessage(
        item.id,
        delivery.message,
        delivery.sender,
        delivery.conversation,
        item.channel,
        instant(item.at),
        read_at,
    )
