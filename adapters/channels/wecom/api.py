"""How WeCom answers."""

from typing import ClassVar

from reach_fabric.adapters.http.answer import HttpAnswer
from reach_fabric.adapters.http.channel import Codes, HttpChannel, HttpSettingsT

_OVER_THE_RATE = 45009
_TASK_ID_USED = 42014
"""A card's task id is the delivery's, so an earlier try arrived."""


class WeComApi(HttpChannel[HttpSettingsT]):
    # Any other code is permanent. That includes a disabled or removed robot, which is no fault of a person's.
    codes: ClassVar[Codes] = {
        "ok": [0, _TASK_ID_USED],
        "transient": [-1],
        "throttled": [_OVER_THE_RATE, 45033],
        "expired": [40014, 42001],
        "refused": [81013, 40003],
    }

    def code_of(self, answer: HttpAnswer) -> object:
        return answer.data.get("errcode")

    def retry_after(self, answer: HttpAnswer) -> float | None:
        """A block lasts as long as the limit's period, and the shortest is a minute."""
        return 60 if self.code_of(answer) == _OVER_THE_RATE else super().retry_after(answer)
