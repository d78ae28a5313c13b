"""The Slack channel. A message's id is `CHANNEL:TS`."""

import html
import re
from typing import Any, ClassVar, Self

from pydantic import model_validator

from reach_fabric.adapters.channels.slack.blocks import blocks_of
from reach_fabric.adapters.channels.slack.events import events_in, payload_of, sign
from reach_fabric.adapters.http.answer import HttpAnswer, text_at
from reach_fabric.adapters.http.channel import Codes, HttpChannel, Verdict
from reach_fabric.adapters.http.encoding import json_bytes
from reach_fabric.adapters.http.settings import BaseUrl, Credential, HttpSettings, SecretUrl, limited_when
from reach_fabric.protocols.abilities import Abilities, Window
from reach_fabric.protocols.channel import Event
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.inbound import Ack, Callback, require_fresh, require_match
from reach_fabric.protocols.policy import Several

_LONGEST_TEXT = 4000
_LARGEST_BLOCKS = 40_000
"""Bytes of JSON. Slack has such a limit and does not say what it is."""
_ONE_A_SECOND = Window(amount=1, per=1)


class SlackSettings(HttpSettings):
    token: Credential | None = None
    url: SecretUrl | None = None
    """An incoming webhook, in place of a token."""
    to: str | None = None
    signing_secret: Credential | None = None
    base_url: BaseUrl = "https://slack.com/api"
    per_recipient: Several[Window] = (_ONE_A_SECOND,)

    @model_validator(mode="before")
    @classmethod
    def _a_webhook_has_one_destination(cls, given: Any) -> Any:
        return limited_when("url", given, rate=_ONE_A_SECOND)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.token is None) == (self.url is None):
            raise ValueError("give either a bot's `token` or an incoming webhook's `url`")
        if self.url and self.to:
            raise ValueError("an incoming webhook has its own destination. Leave `to` out")
        return self


class SlackChannel(HttpChannel[SlackSettings]):
    Settings = SlackSettings
    abilities = Abilities(formats=("markdown", "text"), size=_LONGEST_TEXT, title=False, success="delivered")
    codes: ClassVar[Codes] = {
        "ok": ["ok"],
        "transient": ["service_unavailable", "request_timeout", "team_added_to_org"],
        # Slack says of both that part of the operation may have succeeded.
        "unknown": ["fatal_error", "internal_error"],
        "throttled": ["ratelimited", "rate_limited", "message_limit_exceeded"],
        "refused": ["channel_not_found", "not_in_channel", "is_archived", "user_not_found", "user_disabled"],
    }

    @classmethod
    def abilities_for(cls, settings: SlackSettings) -> Abilities:
        hears = settings.signing_secret is not None
        changes = Abilities(edits=settings.token is not None, replies=hears, buttons=25 * hears)
        return cls.abilities.changed_by(changes)

    @classmethod
    def check_address(cls, address: str) -> None:
        if not re.fullmatch(r"[UWCGD][A-Z0-9]{2,30}|#[\w.-]{1,80}", address):
            raise ValueError("must be a member's id such as U024BE7LH, a channel's id, or #name")

    def fits(self, delivery: Delivery) -> bool:
        content = self._content(delivery)
        return len(content["text"]) <= _LONGEST_TEXT and len(json_bytes(content["blocks"])) <= _LARGEST_BLOCKS

    async def send(self, delivery: Delivery) -> str | None:
        # A preview would fetch a question's link.
        body = {**self._content(delivery), "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
        if self.settings.url:
            await self.call("POST", self.settings.url.get_secret_value(), json=body)
            return None
        body["channel"] = to = self.recipient(delivery)
        # What is meant for one person never goes to a thread that others can read.
        thread = re.fullmatch(r"(\w+):(\d+\.\d+)", delivery.thread or "")
        if thread and (thread[1] == to or (thread[1][0] == "D" and to[0] in "UW")):
            body["thread_ts"] = thread[2]
        answer = await self._api("chat.postMessage", body)
        return f"{answer.data.get('channel')}:{answer.data.get('ts')}"

    async def edit(self, provider_id: str, delivery: Delivery) -> None:
        channel, _, ts = provider_id.partition(":")
        await self._api(
            "chat.update", {**self._content(delivery), "channel": channel, "ts": ts, "parse": "none"}
        )

    async def probe(self) -> None:
        await self._api("auth.test", {})

    async def verify(self, callback: Callback) -> Ack:
        if self.settings.signing_secret is None:
            raise NotImplementedError
        require_fresh(timestamp := callback.headers.get("x-slack-request-timestamp", ""))
        expected = sign(self.settings.signing_secret.get_secret_value(), timestamp, callback.body)
        require_match(callback.headers.get("x-slack-signature"), expected)
        if b'"url_verification"' in callback.body and payload_of(callback).get("type") == "url_verification":
            return Ack(text_at(callback.json(), "challenge"))
        # A button's request must be answered with 200, and no other success.
        return Ack("")

    async def parse(self, callback: Callback) -> list[Event]:
        return events_in(payload_of(callback))

    def code_of(self, answer: HttpAnswer) -> object:
        if self.settings.url:
            return answer.text.strip() if re.fullmatch(r"\w+\s*", answer.text) else None
        return "ok" if answer.data.get("ok") is True else answer.data.get("error")

    def verdict(self, answer: HttpAnswer) -> Verdict:
        # A webhook that is gone is a fault in the settings, and not of the person who was written to.
        verdict = super().verdict(answer)
        return "permanent" if self.settings.url and verdict == "refused" else verdict

    async def _api(self, method: str, body: object) -> HttpAnswer:
        if self.settings.token is None:
            raise NotImplementedError
        headers = {"authorization": f"Bearer {self.settings.token.get_secret_value()}"}
        return await self.call("POST", f"/{method}", headers=headers, json=body)

    def _content(self, delivery: Delivery) -> dict[str, Any]:
        """`text` is what a notification shows."""
        message, buttons = delivery.message, delivery.reply.buttons if delivery.reply else ()
        rule = "a member's id such as U024BE7LH, a user group's id, `here` or `all`"
        mentions = self.mentioned(delivery, r"[UWS][A-Z0-9]{2,30}|here|all", rule)
        blocks = blocks_of(message.versions.as_outline(), mentions, buttons)
        return {"text": html.escape(message.plain, quote=False), "blocks": blocks}
