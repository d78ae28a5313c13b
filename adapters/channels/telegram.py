"""The Telegram channel, through the Bot API. A message's id is `CHAT:MESSAGE`."""

import html
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import Field, SecretStr, field_validator

from reach_fabric.adapters.http.answer import HttpAnswer, dig, text_at
from reach_fabric.adapters.http.channel import HttpChannel, Verdict
from reach_fabric.adapters.http.encoding import present
from reach_fabric.adapters.http.settings import BaseUrl, Credential, HttpSettings
from reach_fabric.protocols.abilities import Abilities, Bucket, Window
from reach_fabric.protocols.channel import Event
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.inbound import Ack, Callback, Inbound, Press, require_match
from reach_fabric.protocols.markup.dialect import ZERO_WIDTH_SPACE, Dialect
from reach_fabric.protocols.measure import length_of
from reach_fabric.protocols.policy import Several

_LONGEST_TEXT, _LARGEST_MARKUP = 4096, 32_768
_TAG = re.compile(r"<[^>]*>")
_STARTS_A_MENTION = re.compile(r"(?<![A-Za-z0-9_])@(?=\w)")
# With any other 403, such as a missing right, the chat itself may be sound.
_GONE = (
    *("bot was blocked", "user is deactivated", "bot was kicked", "bot is not a member"),
    *("chat was deleted", "bot can't initiate", "chat not found"),
)


class _Html(Dialect):
    bold, italic, strike = ("<b>", "</b>"), ("<i>", "</i>"), ("<s>", "</s>")
    rule = "———"

    def escape(self, words: str) -> str:
        # Telegram finds `@name` in any text, and has no escape for it.
        return _STARTS_A_MENTION.sub(f"@{ZERO_WIDTH_SPACE}", _escaped(words))

    def line(self, written: str) -> str:
        return written

    def address(self, url: str) -> str:
        return f'<a href="{_escaped(self.target(url))}">{_escaped(url)}</a>'

    def link(self, label: str, url: str) -> str:
        return f'<a href="{_escaped(self.target(url))}">{self.escape(label)}</a>'

    def code(self, text: str) -> str:
        return f"<code>{_escaped(text)}</code>"

    def code_block(self, code: str, language: str) -> str:
        if language:
            return f'<pre><code class="language-{language}">{_escaped(code)}</code></pre>'
        return f"<pre>{_escaped(code)}</pre>"

    def heading(self, level: int, written: str) -> str:
        return f"<b>{written}</b>"

    def quotation(self, written: str) -> str:
        return f"<blockquote>{written}</blockquote>"


def _escaped(text: str) -> str:
    return html.escape(text, quote=False)


class TelegramSettings(HttpSettings):
    token: Credential
    to: str | None = Field(default=None, coerce_numbers_to_str=True)
    secret_token: Credential | None = None
    """As given to `setWebhook`."""
    base_url: BaseUrl = "https://api.telegram.org"
    bucket: Bucket | None = Bucket(amount=30, per=1)
    per_recipient: Several[Window] = (Window(amount=1, per=1),)

    @field_validator("token")
    @classmethod
    def _check_token(cls, token: SecretStr) -> SecretStr:
        if not re.fullmatch(r"\d+:[\w-]+", token.get_secret_value()):
            raise ValueError("must be as BotFather gives it: a number, a colon and a key")
        return token

    def secret_texts(self) -> Iterator[str]:
        yield from super().secret_texts()
        yield self.token.get_secret_value().partition(":")[2]


class TelegramChannel(HttpChannel[TelegramSettings]):
    Settings = TelegramSettings
    abilities = Abilities(
        formats=("markdown", "text"),
        size=_LONGEST_TEXT,
        unit="utf16",
        title=False,
        edits=True,
        success="delivered",
    )

    @classmethod
    def abilities_for(cls, settings: TelegramSettings) -> Abilities:
        hears = settings.secret_token is not None
        return cls.abilities.changed_by(Abilities(replies=hears, buttons=100 * hears))

    @classmethod
    def check_address(cls, address: str) -> None:
        if not re.fullmatch(r"(-?\d{1,19}|@\w{4,32})(/\d{1,10})?", address, re.ASCII):
            raise ValueError("must be a chat's number or a public channel's @name, with /TOPIC for a topic")

    def fits(self, delivery: Delivery) -> bool:
        written = self._content(delivery)["text"]
        shown = html.unescape(_TAG.sub("", written))
        return length_of(shown, "utf16") <= _LONGEST_TEXT and length_of(written, "bytes") <= _LARGEST_MARKUP

    async def send(self, delivery: Delivery) -> str:
        chat, _, topic = self.recipient(delivery).partition("/")
        body = self._content(delivery) | present(message_thread_id=int(topic) if topic else None)
        if parent := re.fullmatch(rf"{chat}:(\d{{1,10}})", delivery.thread or ""):
            body["reply_parameters"] = {"message_id": int(parent[1]), "allow_sending_without_reply": True}
        answer = await self.http.request("POST", self._url("sendMessage"), json={**body, "chat_id": chat})
        # A group that became a supergroup has a new number, and nothing was sent to the old one.
        if moved := answer.at("parameters", "migrate_to_chat_id"):
            answer = await self.http.request(
                "POST", self._url("sendMessage"), json={**body, "chat_id": moved}
            )
        sent = self.judged(answer)
        return f"{sent.at('result', 'chat', 'id')}:{sent.at('result', 'message_id')}"

    async def edit(self, provider_id: str, delivery: Delivery) -> None:
        chat, _, message = provider_id.partition(":")
        body = {**self._content(delivery), "chat_id": chat, "message_id": int(message)}
        await self.call("POST", self._url("editMessageText"), json=body)

    async def probe(self) -> None:
        await self.call("GET", self._url("getMe"))

    async def verify(self, callback: Callback) -> Ack | None:
        if self.settings.secret_token is None:
            raise NotImplementedError
        given = callback.headers.get("x-telegram-bot-api-secret-token")
        require_match(given, self.settings.secret_token.get_secret_value())
        with suppress(ValueError):
            # Until a press is answered, its button shows as busy.
            press = text_at(callback.json(), "callback_query", "id")
            return Ack.json({"method": "answerCallbackQuery", "callback_query_id": press})
        return None

    async def parse(self, callback: Callback) -> list[Event]:
        update = callback.json()
        if dig(press := update.get("callback_query"), "data"):
            who = text_at(press, "from", "id")
            return [Press(id=f"press:{text_at(press, 'id')}", address=who, data=text_at(press, "data"))]
        message = update.get("message")
        text = dig(message, "text") or dig(message, "caption")
        if not text or dig(message, "from", "is_bot"):
            return []
        parent, bot = (
            dig(message, "reply_to_message"),
            self.settings.token.get_secret_value().partition(":")[0],
        )
        # What people say to each other in a group is no answer. In a topic, all of it replies to the first.
        answers_us = str(dig(parent, "from", "id")) == bot and not dig(parent, "forum_topic_created")
        if dig(message, "chat", "type") != "private" and not answers_us:
            return []
        chat = text_at(message, "chat", "id")
        # Not the update's id, which starts anew after an idle week.
        message_id = f"{chat}:{text_at(message, 'message_id')}"
        thread = f"{chat}:{text_at(parent, 'message_id')}" if parent else None
        return [Inbound(id=message_id, address=text_at(message, "from", "id"), text=str(text), thread=thread)]

    def verdict(self, answer: HttpAnswer) -> Verdict:
        description = str(answer.data.get("description")).lower()
        if answer.data.get("ok") is True or "message is not modified" in description:
            return "ok"
        if any(words in description for words in _GONE):
            return "refused"
        return "unknown" if 200 <= answer.status < 300 else super().verdict(answer)

    def retry_after(self, answer: HttpAnswer) -> float | None:
        return answer.at("parameters", "retry_after") or answer.retry_after

    def _url(self, method: str) -> str:
        return f"{self.settings.base_url}/bot{self.settings.token.get_secret_value()}/{method}"

    def _content(self, delivery: Delivery) -> dict[str, Any]:
        rule = "a user's number or @name. Telegram cannot mention everyone"
        pings = " ".join(map(_mention, self.mentioned(delivery, r"\d{1,19}|@?[A-Za-z]\w{3,31}", rule)))
        keyboard = [
            [present(text=button.label, url=button.url, callback_data=button.data)]
            for button in (delivery.reply.buttons if delivery.reply else ())
        ]
        return present(
            text="\n".join(filter(None, (pings, _Html().render(delivery.message.versions)))),
            parse_mode="HTML",
            # A preview would fetch a question's link.
            link_preview_options={"is_disabled": True},
            reply_markup={"inline_keyboard": keyboard} if keyboard else None,
        )


def _mention(name: str) -> str:
    return f'<a href="tg://user?id={name}">@{name}</a>' if name.isdecimal() else f"@{name.removeprefix('@')}"
