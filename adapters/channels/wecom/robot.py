"""A group's robot, which can only send."""

from typing import Any

from reach_fabric.adapters.channels.wecom.api import WeComApi
from reach_fabric.adapters.channels.wecom.content import LONGEST_TEXT, Markdown, MarkdownV2, is_within
from reach_fabric.adapters.channels.workchat.endings import paragraphs
from reach_fabric.adapters.channels.workchat.markup import without_tags
from reach_fabric.adapters.channels.workchat.people import mentions_in
from reach_fabric.adapters.http.settings import HttpSettings, SecretUrl
from reach_fabric.protocols.abilities import Abilities, Window
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.delivery import Delivery

_LONGEST_MARKDOWN = 4096


class RobotSettings(HttpSettings):
    url: SecretUrl
    markdown_v2: bool = True
    """Clients before 4.1.38 may show that dialect as its source."""
    rate: Window | None = Window(amount=20, per=60)


class WeComRobot(WeComApi[RobotSettings]):
    Settings = RobotSettings
    abilities = Abilities(
        formats=("markdown", "text"), size=_LONGEST_MARKDOWN, unit="bytes", title=False, success="delivered"
    )

    def fits(self, delivery: Delivery) -> bool:
        body = self._body(delivery.message)
        return is_within(body, LONGEST_TEXT if body["msgtype"] == "text" else _LONGEST_MARKDOWN)

    async def send(self, delivery: Delivery) -> None:
        await self.call("POST", self.settings.url.get_secret_value(), json=self._body(delivery.message))

    def _body(self, message: Message) -> dict[str, Any]:
        mentions = mentions_in(message, by_mobile=True)
        if len(message.plain.encode()) > LONGEST_TEXT:
            # Markdown has twice the room, even for what has no markup.
            message = message.model_copy(update={"markdown": message.versions.as_markdown()})
        if self.settings.markdown_v2 and not mentions:
            if markdown := MarkdownV2().exactly(message):
                return {"msgtype": "markdown_v2", "markdown_v2": {"content": markdown}}
        # Only a text can mention everyone, or someone by their number.
        elif not (mentions.everyone or mentions.mobiles) and (markdown := Markdown().exactly(message)):
            pings = " ".join(f"<@{user}>" for user in mentions.users)
            return {"msgtype": "markdown", "markdown": {"content": paragraphs(markdown, pings)}}
        text = {
            "content": without_tags(message.plain),
            "mentioned_list": mentions.users + ["@all"] * mentions.everyone,
            "mentioned_mobile_list": mentions.mobiles,
        }
        return {"msgtype": "text", "text": text}
