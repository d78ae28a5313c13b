"""A channel for a made-up paging service. Once the package is installed, `type: pager` finds it."""

from typing import ClassVar

from reach_fabric import Abilities, Delivery, Window
from reach_fabric.adapter_kit import BaseUrl, Codes, Credential, HttpAnswer, HttpChannel, HttpSettings


class PagerSettings(HttpSettings):
    key: Credential
    base_url: BaseUrl = "https://api.pager.example"
    rate: Window | None = Window(amount=60, per=60)


class Pager(HttpChannel[PagerSettings]):
    Settings = PagerSettings
    abilities = Abilities(size=1000, unit="bytes", title=False, dedup_window=3600)
    codes: ClassVar[Codes] = {"ok": ["queued"], "throttled": ["slow_down"], "refused": ["no_such_pager"]}

    def code_of(self, answer: HttpAnswer) -> object:
        return answer.data.get("result")

    async def send(self, delivery: Delivery) -> str:
        page = {"to": self.recipient(delivery), "text": delivery.message.plain, "reference": delivery.id}
        query = {"key": self.settings.key.get_secret_value()}
        answer = await self.call("POST", "/pages", query=query, json=page)
        return str(answer.data["id"])
