"""What a channel does to a question as it sends it: store it, and add the ways to answer."""

import re
import secrets
from typing import Any

from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.host.signals import claim_of, session_of
from reach_fabric.fabric.store.questions import Put, Questions, link_clue
from reach_fabric.protocols.abilities import Abilities
from reach_fabric.protocols.address import CHANNEL
from reach_fabric.protocols.content import Button, Delivery, Question, Reply
from reach_fabric.protocols.outcomes import Ended
from reach_fabric.protocols.wording import clip

RETRY, FAIL = "retry", "fail"
"""What a person can do with a handed task, besides give its result."""

LINK_PATH = "/a/"

_TASK_ID_DIGITS = 32
_GIST, _SHOWN_TEXT = 60, 100_000
# Letters and digits alone, which no mail client takes for the end of a link. 26 of them are 130 bits.
_TOKEN_ALPHABET, _TOKEN_LENGTH = "abcdefghijklmnopqrstuvwxyz234567", 26


async def answerable(ctx: Context, delivery: Delivery, abilities: Abilities) -> Delivery:
    """Each try makes a new link, here in the sending process, so that the store sees only its hash."""
    message = delivery.message
    if not isinstance(message, Question):
        return delivery
    session, channel = session_of(ctx), ctx.address.removeprefix(CHANNEL)
    public_url, token = session.settings.callbacks.public_url, None
    # A channel whose address is the person's own id keeps its messages in the store.
    if public_url and abilities.address != "person":
        token = "".join(secrets.choice(_TOKEN_ALPHABET) for _ in range(_TOKEN_LENGTH))
    shown = _as_shown(message)
    gist = clip(" ".join((shown.title or shown.plain).split()), _GIST)
    put = Put(channel, gist, shown.choices, shown.schema is not None, token and link_clue(token))
    body = shown.model_dump_json(exclude_defaults=True)
    posed = await Questions(session.store).pose(claim_of(ctx), delivery.id[:_TASK_ID_DIGITS], put, body)
    if posed is None:
        raise Ended("cancelled", "the question is no longer open")
    question_id, code, is_handed = posed
    labels = (RETRY, FAIL) if is_handed else shown.choices
    buttons = [Button(label=label, data=f"{question_id}:{place}") for place, label in enumerate(labels)]
    reply = Reply(
        code=code if abilities.replies else None,
        url=token and f"{public_url}{LINK_PATH}{token}",
        buttons=tuple(buttons) if len(buttons) <= abilities.buttons else (),
    )
    return delivery.model_copy(update={"reply": reply})


def _as_shown(question: Question[Any]) -> Question[Any]:
    """What the answer page needs of it."""
    text = clip(question.plain, _SHOWN_TEXT)
    return Question(text, title=question.title, choices=question.choices, schema=question.schema)


def note_sent(ctx: Context, delivery: Delivery, provider_id: str | None) -> None:
    """Let a reply in this message's thread find its question."""
    if isinstance(delivery.message, Question):
        threads = [delivery.id, *([provider_id] if provider_id else [])]
        Questions(session_of(ctx).store).posed(
            delivery.id[:_TASK_ID_DIGITS], ctx.address.removeprefix(CHANNEL), threads
        )


def without_link(text: str, delivery: Delivery) -> str:
    """A provider's complaint may quote the message, or a cut piece of it."""
    if not (delivery.reply and delivery.reply.url):
        return text
    return re.sub(f"{delivery.reply.url[-_TOKEN_LENGTH:][:6]}[a-z2-7]*", "***", text)
