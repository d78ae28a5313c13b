"""What a channel does to a question as it sends it: store it, and add the ways to answer."""

from typing import Any

from reach_fabric.fabric.content.aside import aside_if_long
from reach_fabric.fabric.content.variants import variant_for
from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.host.signals import claim_of, session_of
from reach_fabric.fabric.replies.links import LINK_PATH, new_token
from reach_fabric.fabric.replies.links import without_link as without_link
from reach_fabric.fabric.store.questions import Put, Questions, link_clue
from reach_fabric.protocols.abilities import Abilities
from reach_fabric.protocols.address import CHANNEL
from reach_fabric.protocols.content import Message, Question
from reach_fabric.protocols.delivery import Button, Delivery, Reply
from reach_fabric.protocols.inbound import FAIL, RETRY
from reach_fabric.protocols.outcomes import Ended
from reach_fabric.protocols.wording import clip

_TASK_ID_DIGITS = 32
_GIST, _SHOWN_TEXT = 60, 100_000


class NoLongerOpen(Ended):
    def __init__(self) -> None:
        super().__init__("cancelled", "the question is no longer open")


async def answerable(ctx: Context, delivery: Delivery, abilities: Abilities) -> Delivery:
    """Each try makes a new link, here in the sending process, so that the store sees only its hash."""
    message = delivery.message
    if not isinstance(message, Question):
        return delivery
    session, channel = session_of(ctx), ctx.address.removeprefix(CHANNEL)
    public_url, token = session.settings.callbacks.public_url, None
    # A channel whose address is the person's own id keeps its messages in the store.
    if public_url and abilities.address != "person":
        token = new_token()
    shown = await aside_if_long(message, _as_shown, message, variant_for(message, channel, delivery.language))
    gist = clip(" ".join((shown.title or shown.plain).split()), _GIST)
    put = Put(channel, gist, shown.choices, shown.schema is not None, token and link_clue(token))
    body = shown.model_dump_json(exclude_defaults=True)
    posed = await Questions(session.store).pose(claim_of(ctx), delivery.id[:_TASK_ID_DIGITS], put, body)
    if posed is None:
        raise NoLongerOpen
    question_id, code, is_handed = posed
    labels = (RETRY, FAIL) if is_handed else shown.choices
    buttons = [Button(label=label, data=f"{question_id}:{place}") for place, label in enumerate(labels)]
    reply = Reply(
        code=code if abilities.replies else None,
        url=token and f"{public_url}{LINK_PATH}{token}",
        buttons=tuple(buttons) if len(buttons) <= abilities.buttons else (),
    )
    return delivery.model_copy(update={"reply": reply})


def _as_shown(question: Question[Any], words: Message) -> Question[Any]:
    """What the answer page needs of it."""
    text = clip(words.plain, _SHOWN_TEXT)
    return Question(text, title=words.title, choices=question.choices, schema=question.schema)


def note_sent(ctx: Context, delivery: Delivery, provider_id: str | None) -> None:
    """Let a reply in this message's thread find its question."""
    if isinstance(delivery.message, Question):
        threads = [delivery.id, *([provider_id] if provider_id else [])]
        Questions(session_of(ctx).store).posed(
            delivery.id[:_TASK_ID_DIGITS], ctx.address.removeprefix(CHANNEL), threads
        )
