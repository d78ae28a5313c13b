"""The base of channels that post over HTTP."""

from typing import TypeVar

from reach_fabric.adapters.http.answer import HttpAnswer
from reach_fabric.adapters.http.settings import HttpSettings
from reach_fabric.protocols.channel import Channel, FailureKind, SendFailed, excerpt

HttpSettingsT = TypeVar("HttpSettingsT", bound=HttpSettings)


class HttpChannel(Channel[HttpSettingsT]):
    """A subclass builds the request, calls `self.http.post` and judges the answer."""

    def __init__(self, name: str, settings: HttpSettingsT) -> None:
        # httpx and aiohttp are slow to import, and only the process that sends needs them.
        from reach_fabric.adapters.http.client import HttpClient

        super().__init__(name, settings)
        self.http = HttpClient(settings)

    def failure(self, kind: FailureKind, answer: HttpAnswer) -> SendFailed:
        """The error for an answer that is not a success, with the server's words and its `Retry-After`."""
        message = f"the server answered HTTP {answer.status}"
        if 300 <= answer.status < 400:
            message += ", a redirect, which is never followed. Set the final URL"
        elif words := excerpt(answer.body.decode(errors="replace"), self.settings):
            message += f": {words}"
        return SendFailed(kind, message, answer.retry_after)

    async def aclose(self) -> None:
        await self.http.aclose()
