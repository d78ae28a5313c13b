"""How Feishu answers."""

from typing import ClassVar

from reach_fabric.adapters.http.answer import HttpAnswer
from reach_fabric.adapters.http.channel import Codes, HttpChannel, HttpSettingsT


class FeishuApi(HttpChannel[HttpSettingsT]):
    # Any other code is permanent. That includes 230035, since a muted group can be unmuted.
    codes: ClassVar[Codes] = {
        "ok": [0],
        "unknown": [230049],  # An earlier try is still being sent.
        "throttled": [230020, 11232, 99991400],
        "expired": [99991663, 99991664, 99991671],
        "refused": [230053, 230013, 230029, 230034, 230002, 232009],
    }

    def code_of(self, answer: HttpAnswer) -> object:
        return answer.data.get("code")

    def retry_after(self, answer: HttpAnswer) -> float | None:
        try:
            return float(answer.headers["x-ogw-ratelimit-reset"])
        except (KeyError, ValueError):
            return super().retry_after(answer)
