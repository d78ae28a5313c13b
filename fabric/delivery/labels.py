"""The names under which the history and its reports count a message."""

from reach_fabric.fabric.content.origin import labels_of
from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.host.signals import claim_of, session_of
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.delivery import Delivery

_TASK_DIGITS = 32


def labels_in(message: Message) -> dict[str, str]:
    if not (message.origin or message.action or message.intent):
        return {}
    labels = {**labels_of(message)._asdict(), "intent": message.intent}
    return {name: label for name, label in labels.items() if label}


def is_digest(delivery: Delivery) -> bool:
    return len(delivery.id) > _TASK_DIGITS


def labels_for(delivery: Delivery) -> dict[str, str] | None:
    """A digest must also clear those that its first member got while it was held."""
    return labels_in(delivery.message) or ({} if is_digest(delivery) else None)


def label_unsent(ctx: Context, message: Message) -> None:
    """Only queued, so that it travels with the commit."""
    if labels := labels_in(message):
        session_of(ctx).store.link.send(("label_unsent", *claim_of(ctx), labels))
