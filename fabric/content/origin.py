"""What a message keeps of its template: the variant that a person gets, and its names in reports."""

from collections.abc import Sequence
from typing import NamedTuple

from reach_fabric.protocols.address import PERSON
from reach_fabric.protocols.content import Message, Origin, Variant
from reach_fabric.protocols.split import arm_of

_WORDS = ("language", "title", "text", "markdown", "html", "action")


class Labels(NamedTuple):
    template: str | None
    variant: str | None
    action: str | None


def person_at(address: str) -> str | None:
    return address.removeprefix(PERSON) if address.startswith(PERSON) else None


def worded(message: Message, wordings: Sequence[Variant], origin: Origin) -> Message:
    usual, *others = wordings
    words = {field: getattr(usual, field) for field in _WORDS}
    return message.model_copy(
        update={**words, "variants": tuple(others), "template": None, "params": None, "origin": origin}
    )


def for_person(message: Message, person: str | None) -> Message:
    """The message in their variant of its experiment. A whole channel gets the first, and takes no part."""
    origin = message.origin
    if not (origin and origin.candidates):
        return message
    if person is None:
        return message.model_copy(update={"origin": Origin(template=origin.template)})
    weights = {name: candidate.weight for name, candidate in origin.candidates.items()}
    variant = arm_of(f"template:{origin.template}", person, weights)
    return worded(
        message, origin.candidates[variant].wordings, Origin(template=origin.template, variant=variant)
    )


def labels_of(message: Message) -> Labels:
    origin, action = message.origin, message.action
    return Labels(
        origin.template if origin else None,
        origin.variant if origin else None,
        action.id or action.label if action else None,
    )
