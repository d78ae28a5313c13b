"""What Slack posts back: the Events API's JSON, and a button's form."""

import hmac
import re
from typing import Any

from reach_fabric.adapters.http.answer import dig, text_at
from reach_fabric.protocols.channel import Event
from reach_fabric.protocols.inbound import Callback, Inbound, Press

_WRITTEN_BY_A_PERSON = (None, "file_share", "thread_broadcast")
_REFERENCE = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")


def sign(secret: str, timestamp: str, body: bytes) -> str:
    return "v0=" + hmac.digest(secret.encode(), f"v0:{timestamp}:".encode() + body, "sha256").hex()


def payload_of(callback: Callback) -> dict[str, Any]:
    if callback.body.lstrip().startswith(b"{"):
        return callback.json()
    # A slash command and Slack's check of the certificate are forms with no payload.
    return Callback({}, callback.form.get("payload", "{}").encode()).json()


def events_in(payload: dict[str, Any]) -> list[Event]:
    if payload.get("type") == "event_callback":
        return _message(payload)
    if payload.get("type") != "block_actions" or dig(payload, "actions", 0, "value") is None:
        return []
    user, at = text_at(payload, "user", "id"), text_at(payload, "actions", 0, "action_ts")
    return [Press(id=f"{user}:{at}", address=user, data=text_at(payload, "actions", 0, "value"))]


def _message(payload: dict[str, Any]) -> list[Event]:
    kind = text_at(payload, "event", "type")
    event, bot = payload["event"], dig(payload, "authorizations", 0, "user_id")
    if kind not in ("message", "app_mention") or event.get("bot_id") or event.get("edited"):
        return []
    # What people say to each other in a channel is no answer, and no "stop".
    is_direct, answers_us = event.get("channel_type") == "im", bot and event.get("parent_user_id") == bot
    if event.get("subtype") not in _WRITTEN_BY_A_PERSON or not (
        is_direct or answers_us or kind == "app_mention"
    ):
        return []
    if not (text := _as_typed(str(event.get("text") or "").removeprefix(f"<@{bot}>").strip())):
        return []
    channel, parent = text_at(event, "channel"), event.get("thread_ts")
    thread = f"{channel}:{parent}" if parent else None
    # Not the event's id: a message that mentions the app comes as two events.
    message_id = f"{channel}:{text_at(event, 'ts')}"
    # Outside a thread it names none, so that the answer does not go to an earlier one.
    reply_to = thread or channel
    return [
        Inbound(id=message_id, address=text_at(event, "user"), text=text, thread=thread, reply_to=reply_to)
    ]


def _as_typed(text: str) -> str:
    def spell(reference: re.Match[str]) -> str:
        target, label = reference[1], reference[2]
        if target.startswith(("@", "#")):
            return target[0] + (label or target[1:])
        if target.startswith("!"):
            return label or f"@{target[1:]}"
        return (label or target) if not label or target.endswith(label) else f"{label} ({target})"

    return _REFERENCE.sub(spell, text).replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
