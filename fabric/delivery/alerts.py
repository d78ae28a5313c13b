"""Raising an alert: it is logged, counted, stored, and sent to the addresses that the config names."""

from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.host.failures import logger
from reach_fabric.fabric.host.signals import claim_of, session_of
from reach_fabric.fabric.store.alerts import store_alert
from reach_fabric.protocols.wording import clip

_LONGEST_SUBJECT, _LONGEST_TEXT = 100, 1000


async def raise_alert(ctx: Context, kind: str, subject: str, text: str) -> None:
    """Once for each task, kind and subject. `kind` becomes a label of a metric."""
    session, subject, text = session_of(ctx), clip(subject, _LONGEST_SUBJECT), clip(text, _LONGEST_TEXT)
    if await store_alert(session.store, claim_of(ctx), kind, subject, text, session.settings.alerts):
        logger.error("alert %s for %s: %s", kind, subject, text)
