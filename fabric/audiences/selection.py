"""Finding who is in an audience, by one pass over the directory."""

from collections.abc import AsyncIterator

from msgspec import Struct, json

from reach_fabric.fabric.audiences.expression import Expression, Facts
from reach_fabric.fabric.store.campaigns import members
from reach_fabric.fabric.store.store import Store

_SUGGESTED_FROM = 2000


class _Tagged(Struct, gc=False):
    tags: frozenset[str] = frozenset()


_decode = json.Decoder(_Tagged).decode


async def select(
    store: Store, expression: Expression, now: int, campaign: str | None = None
) -> AsyncIterator[list[str]]:
    """Pages of ids, some perhaps twice. Raises `Rejected` at the end if nobody has one of its tags."""
    unseen, seen, matches = set(expression.tags), set[str](), expression.matches
    async for page in members(store, campaign):
        chosen = []
        for person_id, details, active, added in page:
            tags = _decode(details).tags
            if unseen:
                unseen -= tags
                if len(seen) < _SUGGESTED_FROM:
                    seen |= tags
            if matches(Facts(tags, active, added), now):
                chosen.append(person_id)
        yield chosen
    if unseen:
        raise expression.unknown_tag(min(unseen, key=expression.tags.__getitem__), seen)
