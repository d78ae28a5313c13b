"""The base of channels that speak HTTP."""

import base64
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import ClassVar, Literal, TypeVar

from reach_fabric.adapters.http.answer import HttpAnswer
from reach_fabric.adapters.http.encoding import Fields
from reach_fabric.adapters.http.settings import HttpSettings
from reach_fabric.adapters.http.tokens import Token, TokenCache
from reach_fabric.protocols.channel import Channel, FailureKind, SendFailed, excerpt

HttpSettingsT = TypeVar("HttpSettingsT", bound=HttpSettings)
Verdict = Literal["ok", "expired", FailureKind]
Codes = Mapping[Verdict, Collection[object]]


class HttpChannel(Channel[HttpSettingsT]):
    """A subclass builds each request, gives it to `call`, and lists its provider's error codes."""

    codes: ClassVar[Codes] = {}
    """What each result of `code_of` means. If `ok` is listed, a success must have such a code."""
    http2: ClassVar[bool] = False
    token_parameter: ClassVar[str | None] = None
    """The query's field for what `fetch_token` gives. Without one, it is sent as a bearer token."""

    def __init__(self, name: str, settings: HttpSettingsT) -> None:
        # httpx and aiohttp are slow to import, and only the process that sends needs them.
        from reach_fabric.adapters.http.client import HttpClient

        super().__init__(name, settings)
        self.http = HttpClient(settings, http2=self.http2)
        has_tokens = type(self).fetch_token is not HttpChannel.fetch_token
        self.tokens = TokenCache(self._checked_token) if has_tokens else None
        self._verdicts = {str(code): verdict for verdict, codes in self.codes.items() for code in codes}

    async def call(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        query: Fields | None = None,
        json: object = None,
        form: Fields | None = None,
        body: bytes = b"",
        token: bool = True,
    ) -> HttpAnswer:
        """A successful answer, or `SendFailed`. A path is taken from the settings' `base_url`.

        It is repeated only if the provider refused its token as expired, and then once.
        """
        if url.startswith("/"):
            url = getattr(self.settings, "base_url", "") + url
        tokens = self.tokens if token else None
        for _ in range(2):
            used = await tokens.get() if tokens else None
            if used and self.token_parameter:
                query = {**(query or {}), self.token_parameter: used.value}
            elif used:
                headers = {**(headers or {}), "authorization": f"Bearer {used.value}"}
            answer = await self.http.request(
                method, url, headers=headers, query=query, json=json, form=form, body=body
            )
            verdict = self.verdict(answer)
            if verdict == "ok":
                return answer
            if verdict != "expired":
                raise self.failure(verdict, answer)
            if not (tokens and used):
                break
            tokens.discard(used)
        # Another replica's renewal can end a new token. A credential from the settings stays wrong.
        raise self.failure("transient" if tokens else "permanent", answer)

    def judged(self, answer: HttpAnswer) -> HttpAnswer:
        """For an answer from `self.http.request`: itself if it is a success, or else `SendFailed`."""
        verdict = self.verdict(answer)
        if verdict != "ok":
            raise self.failure("permanent" if verdict == "expired" else verdict, answer)
        return answer

    @contextmanager
    def before_sending(self, trouble: str, refused: FailureKind = "refused") -> Iterator[None]:
        """Around a request that prepares a send. If it is cut off, the message has certainly not gone."""
        try:
            yield
        except SendFailed as failure:
            instead: dict[FailureKind, FailureKind] = {"unknown": "transient", "refused": refused}
            kind = instead.get(failure.kind, failure.kind)
            raise SendFailed(kind, f"{trouble}: {failure}", failure.retry_after) from None

    async def fetch_token(self) -> Token:
        """Define it if requests need an access token. Its own `call` takes `token=False`."""
        raise NotImplementedError

    def code_of(self, answer: HttpAnswer) -> object:
        """The provider's code for the outcome, or None if the answer has none."""
        return None

    def verdict(self, answer: HttpAnswer) -> Verdict:
        code = self.code_of(answer)
        listed = None if code is None else self._verdicts.get(str(code))
        if listed and listed != "ok":
            return listed
        if not 200 <= answer.status < 300:
            return _verdict_by_status(answer)
        if listed or not ("ok" in self.codes or answer.is_page):
            return "ok"
        # With no code it is not the provider's answer, and the request may have got through.
        return "unknown" if code is None else "permanent"

    def retry_after(self, answer: HttpAnswer) -> float | None:
        """The seconds for which the provider asks to be left alone."""
        return answer.retry_after

    def failure(self, kind: FailureKind, answer: HttpAnswer) -> SendFailed:
        """The error for an answer that is not a success, with the server's words and the wait it asks for."""
        message = f"the server answered HTTP {answer.status}"
        if 300 <= answer.status < 400:
            message += ", a redirect, which is never followed. Set the final URL"
        elif words := excerpt(answer.text, self.settings):
            message += f": {words}"
        wait = self.retry_after(answer)
        return SendFailed(kind, message, wait if isinstance(wait, int | float) else None)

    def basic_auth(self, user: str, password: str) -> str:
        """The value of an `Authorization` header. From now on it is redacted too."""
        login = base64.b64encode(f"{user}:{password}".encode()).decode()
        self.settings.keep_secret(login)
        return f"Basic {login}"

    async def aclose(self) -> None:
        if self.tokens:
            self.tokens.close()
        await self.http.aclose()

    async def _checked_token(self) -> Token:
        with self.before_sending("cannot get a token", refused="permanent"):
            with suppress(LookupError, TypeError, ValueError):
                token = await self.fetch_token()
                if isinstance(token.value, str) and token.value:
                    self.settings.keep_secret(token.value)
                    return Token(token.value, float(token.lifetime))
            raise SendFailed("transient", "the provider's answer holds none")


def _verdict_by_status(answer: HttpAnswer) -> Verdict:
    if answer.status == 429:
        return "throttled"
    if answer.status == 504:
        # A gateway passed the request on, and gave up waiting.
        return "unknown"
    if answer.status >= 500 or answer.status == 408 or (answer.status >= 400 and answer.is_page):
        return "transient"
    return "expired" if answer.status == 401 else "permanent"
