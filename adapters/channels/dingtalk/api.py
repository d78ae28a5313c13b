"""How DingTalk signs and answers."""

import base64
import hmac
from typing import ClassVar

from reach_fabric.adapters.http.answer import HttpAnswer
from reach_fabric.adapters.http.channel import Codes, HttpChannel, HttpSettingsT, Verdict

_TOO_FAST = ["410100", "130101"]
_BLOCKED_ROBOT, _BANNED_ADDRESS = 600, 300
"""Seconds."""


def signature(secret: str, milliseconds: str) -> str:
    digest = hmac.digest(secret.encode(), f"{milliseconds}\n{secret}".encode(), "sha256")
    return base64.b64encode(digest).decode()


class DingTalkApi(HttpChannel[HttpSettingsT]):
    # Any other code is permanent. That includes a disabled or removed robot, which is no fault of a person's.
    codes: ClassVar[Codes] = {
        "ok": [0],
        "transient": [-1],
        "throttled": [*_TOO_FAST, 90002, 143103, 143104, 143203, 143204, 1430003],
        "expired": [40014, 42001],
        "refused": [400013],
    }

    def code_of(self, answer: HttpAnswer) -> object:
        code = answer.data.get("errcode")
        return answer.data.get("sub_code", code) if str(code) == "88" else code

    def verdict(self, answer: HttpAnswer) -> Verdict:
        return "throttled" if _is_a_ban(answer) else super().verdict(answer)

    def retry_after(self, answer: HttpAnswer) -> float | None:
        if str(self.code_of(answer)) in _TOO_FAST:
            return _BLOCKED_ROBOT
        return _BANNED_ADDRESS if _is_a_ban(answer) else super().retry_after(answer)


def _is_a_ban(answer: HttpAnswer) -> bool:
    """Too many calls from one IP address get an answer with no `errcode`."""
    return answer.data.get("status") == 1111
