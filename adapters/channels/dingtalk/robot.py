"""A group's custom robot, which can only send."""

import time
from typing import Any
from urllib.parse import urlencode

from reach_fabric.adapters.channels.dingtalk.api import DingTalkApi, signature
from reach_fabric.adapters.channels.dingtalk.content import content_of
from reach_fabric.adapters.channels.workchat.people import mentions_in
from reach_fabric.adapters.http.encoding import json_bytes
from reach_fabric.adapters.http.settings import Credential, HttpSettings, SecretUrl
from reach_fabric.protocols.abilities import Abilities, Window
from reach_fabric.protocols.channel import SendFailed
from reach_fabric.protocols.content import Label
from reach_fabric.protocols.delivery import Delivery

_LARGEST_BODY = 20_000
_MOST_MENTIONS = 50


class RobotSettings(HttpSettings):
    url: SecretUrl
    secret: Credential | None = None
    keyword: Label | None = None
    rate: Window | None = Window(amount=20, per=60)


class DingTalkRobot(DingTalkApi[RobotSettings]):
    Settings = RobotSettings
    abilities = Abilities(
        formats=("markdown", "text"),
        size=_LARGEST_BODY,
        unit="bytes",
        title=False,
        success="delivered",
        # DingTalk says that `msgUuid` is for a retry after a timeout, but not how long it keeps one.
        dedup_window=300,
    )

    def fits(self, delivery: Delivery) -> bool:
        return len(json_bytes(self._body(delivery))) <= _LARGEST_BODY

    async def send(self, delivery: Delivery) -> None:
        await self.call("POST", self._signed_url(), json=self._body(delivery))

    def _body(self, delivery: Delivery) -> dict[str, Any]:
        mentions = mentions_in(delivery.message, by_mobile=True)
        named = [*mentions.users, *mentions.mobiles]
        if len(named) > _MOST_MENTIONS:
            raise SendFailed("permanent", f"DingTalk mentions at most {_MOST_MENTIONS} people in a message")
        # A mention takes both its name in the text and its entry in `at`.
        content = content_of(delivery.message, " ".join(f"@{name}" for name in named), self.settings.keyword)
        at = {"atUserIds": mentions.users, "atMobiles": mentions.mobiles, "isAtAll": mentions.everyone}
        return {**content, "at": at, "msgUuid": delivery.id}

    def _signed_url(self) -> str:
        url = self.settings.url.get_secret_value()
        if self.settings.secret is None:
            return url
        now = str(time.time_ns() // 1_000_000)
        sign = signature(self.settings.secret.get_secret_value(), now)
        # It covers no body, so for an hour it is as good as the secret.
        self.settings.keep_secret(sign)
        return f"{url}{'&' if '?' in url else '?'}{urlencode({'timestamp': now, 'sign': sign})}"
