"""The Discord channel, through a webhook or a bot. A message's id is `CHANNEL:MESSAGE`."""

import re
from contextlib import suppress
from typing import Any, ClassVar, Self

from pydantic import Field, field_validator, model_validator

from reach_fabric.adapters.http.answer import HttpAnswer, dig, text_at
from reach_fabric.adapters.http.channel import Codes, HttpChannel, Verdict
from reach_fabric.adapters.http.encoding import present
from reach_fabric.adapters.http.settings import BaseUrl, Credential, HttpSettings, SecretUrl, limited_when
from reach_fabric.protocols.abilities import Abilities, Bucket, Window
from reach_fabric.protocols.channel import Event, SendFailed
from reach_fabric.protocols.delivery import Button, Delivery
from reach_fabric.protocols.identity import derived_id
from reach_fabric.protocols.inbound import Ack, Callback, Press, Unauthentic, require_fresh
from reach_fabric.protocols.markup.dialect import ZERO_WIDTH_SPACE, Dialect, defuse
from reach_fabric.protocols.measure import length_of
from reach_fabric.protocols.policy import Several
from reach_fabric.protocols.wording import clip

_LONGEST_TEXT, _LONGEST_LABEL, _LONGEST_NONCE, _IN_A_ROW = 2000, 80, 25, 5
_NONCE_WINDOW = 120
"""Seconds. Discord says "the past few minutes"."""
_REMEMBERED_CHATS = 10_000
_NO_PREVIEWS = 4
_PING, _PRESS, _NO_CHANGE = 1, 3, 6
_UNKNOWN_WEBHOOK = 10015
_USER_AGENT = "DiscordBot (reach-fabric, 1)"


class _Markdown(Dialect):
    rule = "———"

    def address(self, url: str) -> str:
        return f"<{self.target(url)}>"

    def link(self, label: str, url: str) -> str:
        # Discord will not hide a link behind words that hold another.
        if "://" in label:
            return f"{self.escape(defuse(label, ':'))} ({self.address(url)})"
        return f"[{self.escape(label)}]({self.address(url)})"

    def code(self, text: str) -> str:
        return f"`` {defuse(text, '`')} ``" if "`" in text else f"`{text}`"

    def code_block(self, code: str, language: str) -> str:
        """Any three backticks end it, however long its fence."""
        return "\n".join((f"```{language}", re.sub("`(?=`)", f"`{ZERO_WIDTH_SPACE}", code), "```"))

    def heading(self, level: int, written: str) -> str:
        return super().heading(min(level, 3), written)


class DiscordSettings(HttpSettings):
    url: SecretUrl | None = None
    """A webhook, with `?thread_id=` for a thread."""
    token: Credential | None = None
    """A bot's, in place of a webhook."""
    to: str | None = None
    public_key: str | None = Field(default=None, pattern=r"^[0-9a-fA-F]{64}$")
    base_url: BaseUrl = "https://discord.com/api/v10"
    bucket: Bucket | None = Bucket(amount=50, per=1)
    per_recipient: Several[Window] = (Window(amount=5, per=5),)

    @model_validator(mode="before")
    @classmethod
    def _a_webhook_has_one_destination(cls, given: Any) -> Any:
        return limited_when("url", given, rate=Window(amount=30, per=60), bucket=Bucket(amount=5, per=2))

    @field_validator("to", mode="before")
    @classmethod
    def _name_a_channel(cls, to: object) -> str:
        """A bare number here is a channel's, where in a person's address it is their own."""
        return f"channel/{to}" if str(to).isdecimal() else str(to)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.token is None) == (self.url is None):
            raise ValueError("give either a webhook's `url` or a bot's `token`")
        if self.url and (self.to or self.public_key):
            raise ValueError("`to` and `public_key` need a bot's `token`, in place of `url`")
        return self


class DiscordChannel(HttpChannel[DiscordSettings]):
    Settings = DiscordSettings
    abilities = Abilities(
        formats=("markdown", "text"),
        size=_LONGEST_TEXT,
        unit="utf16",
        title=False,
        edits=True,
        success="delivered",
    )
    codes: ClassVar[Codes] = {"refused": [10003, 10013, 50007, 160005]}

    def __init__(self, name: str, settings: DiscordSettings) -> None:
        super().__init__(name, settings)
        self._direct_chats: dict[str, str] = {}
        self._webhook_is_gone = False

    @classmethod
    def abilities_for(cls, settings: DiscordSettings) -> Abilities:
        window = _NONCE_WINDOW if settings.token else 0
        return cls.abilities.changed_by(
            Abilities(buttons=25 * bool(settings.public_key), dedup_window=window)
        )

    @classmethod
    def check_address(cls, address: str) -> None:
        if not re.fullmatch(r"(channel/)?[0-9]{1,20}", address):
            raise ValueError("must be a user's id, or channel/ and the id of a channel or a thread")

    def fits(self, delivery: Delivery) -> bool:
        return length_of(self._content(delivery)["content"], "utf16") <= _LONGEST_TEXT

    async def send(self, delivery: Delivery) -> str:
        body = self._content(delivery)
        if self.settings.url:
            # Without `wait`, a message that was not saved is a success too.
            answer = await self._request("POST", "", body, wait="true")
        else:
            chat = await self._chat_for(self.recipient(delivery))
            body |= {"nonce": derived_id(delivery.id)[:_LONGEST_NONCE], "enforce_nonce": True}
            if parent := re.fullmatch(rf"{chat}:([0-9]+)", delivery.thread or ""):
                body["message_reference"] = {"message_id": parent[1], "fail_if_not_exists": False}
            answer = await self._request("POST", f"/channels/{chat}/messages", body)
        return f"{answer.data.get('channel_id')}:{answer.data['id']}"

    async def edit(self, provider_id: str, delivery: Delivery) -> None:
        chat, _, message = provider_id.partition(":")
        path = f"/messages/{message}" if self.settings.url else f"/channels/{chat}/messages/{message}"
        await self._request("PATCH", path, self._content(delivery))

    async def probe(self) -> None:
        await self._request("GET", "" if self.settings.url else "/users/@me")

    async def verify(self, callback: Callback) -> Ack:
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

        if self.settings.public_key is None:
            raise NotImplementedError
        require_fresh(timestamp := callback.headers.get("x-signature-timestamp", ""))
        try:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.settings.public_key))
            signature = bytes.fromhex(callback.headers.get("x-signature-ed25519", ""))
            key.verify(signature, timestamp.encode() + callback.body)
        except (InvalidSignature, ValueError):
            raise Unauthentic("its signature does not match") from None
        with suppress(ValueError):
            if callback.json().get("type") == _PING:
                return Ack.json({"type": _PING})
        return Ack.json({"type": _NO_CHANGE})

    async def parse(self, callback: Callback) -> list[Event]:
        interaction = callback.json()
        if interaction.get("type") != _PRESS:
            return []
        # In a server, the user is part of the member.
        who = text_at(dig(interaction, "member") or interaction, "user", "id")
        return [
            Press(id=text_at(interaction, "id"), address=who, data=text_at(interaction, "data", "custom_id"))
        ]

    def code_of(self, answer: HttpAnswer) -> object:
        return answer.data.get("code")

    def verdict(self, answer: HttpAnswer) -> Verdict:
        self._webhook_is_gone |= self.code_of(answer) == _UNKNOWN_WEBHOOK
        match super().verdict(answer):
            case "ok" if "id" not in answer.data:
                return "unknown"
            case "refused" if self.settings.url:
                # That is a fault in the settings, and not of the person who was written to.
                return "permanent"
            case usual:
                return usual

    def retry_after(self, answer: HttpAnswer) -> float | None:
        return answer.data.get("retry_after") or answer.retry_after

    async def _request(self, method: str, path: str, body: object = None, **query: str) -> HttpAnswer:
        headers = {"user-agent": _USER_AGENT}
        if self.settings.token:
            headers["authorization"] = f"Bot {self.settings.token.get_secret_value()}"
        elif self._webhook_is_gone:
            # Discord bans a host that keeps calling it.
            raise SendFailed("permanent", "the webhook was deleted. Set a new `url`")
        elif self.settings.url:
            webhook, mark, thread = self.settings.url.get_secret_value().partition("?")
            path = webhook.rstrip("/") + path + mark + thread
        return await self.call(method, path, headers=headers, query=query, json=body)

    async def _chat_for(self, address: str) -> str:
        if address.startswith("channel/"):
            return address.removeprefix("channel/")
        if not (chat := self._direct_chats.get(address)):
            with self.before_sending("cannot open a direct chat"):
                answer = await self._request("POST", "/users/@me/channels", {"recipient_id": address})
            if len(self._direct_chats) >= _REMEMBERED_CHATS:
                self._direct_chats.clear()
            chat = self._direct_chats[address] = str(answer.data["id"])
        return chat

    def _content(self, delivery: Delivery) -> dict[str, Any]:
        """An edit repeats `allowed_mentions`, since the original's is not remembered."""
        named = self.mentioned(delivery, r"&?\d{1,20}|all", "a user's id, & and a role's id, or `all`")
        pings = " ".join("@everyone" if name == "all" else f"<@{name}>" for name in named)
        allowed = {
            "parse": ["everyone"] if "all" in named else [],
            "users": [name for name in named if name.isdecimal()],
            "roles": [name[1:] for name in named if name[0] == "&"],
        }
        buttons = [*map(_button, delivery.reply.buttons if delivery.reply else ())]
        rows = [buttons[start : start + _IN_A_ROW] for start in range(0, len(buttons), _IN_A_ROW)]
        return present(
            content="\n".join(filter(None, (pings, _Markdown().render(delivery.message.versions)))),
            allowed_mentions=allowed,
            flags=_NO_PREVIEWS,
            components=[{"type": 1, "components": row} for row in rows] if self.settings.token else None,
        )


def _button(button: Button) -> dict[str, object]:
    label, style = clip(button.label, _LONGEST_LABEL), 5 if button.url else 2
    return present(type=2, style=style, label=label, url=button.url, custom_id=button.data)
