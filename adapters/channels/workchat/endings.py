"""Last lines that a provider's rules call for."""

from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.identity import derived_id


def reference_of(delivery: Delivery) -> str:
    """Where repeats are dropped by content, it makes a retry one and a second message no repeat."""
    return f"ref {derived_id('reference', delivery.id)[:10]}"


def keyword_missing_from(written: str, keyword: str | None) -> str:
    """A robot that is guarded by a keyword refuses a message without it."""
    return keyword if keyword and keyword not in written else ""


def paragraphs(*parts: str | None) -> str:
    return "\n\n".join(filter(None, parts))
