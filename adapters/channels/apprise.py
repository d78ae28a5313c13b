"""Any service that Apprise knows, as a channel."""

import asyncio
import importlib.util
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self, get_args

from pydantic import Field, SecretStr, field_validator, model_validator

from reach_fabric.adapters.channels.apprise_url import PLACEHOLDER, load_plugin, sample_plugin, secrets_in
from reach_fabric.adapters.channels.apprise_watch import Halt, Watch, watching
from reach_fabric.adapters.http.channel import HttpChannel
from reach_fabric.adapters.http.settings import HttpSettings
from reach_fabric.protocols.abilities import Abilities, Bucket, ChannelProfile, Format
from reach_fabric.protocols.channel import FailureKind, SendFailed, excerpt
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.markup.dialect import ZERO_WIDTH_SPACE
from reach_fabric.protocols.wording import clip

_ATTACHMENTS = 8 * 2**20
# Plugins decode a URL before they split its targets at commas, slashes and spaces.
_ONE_TARGET = re.compile(r"[\w@+#!=-][\w.@+#!:=-]{0,299}")
_PING = re.compile(r"@(?=everyone|here)|(?<![\w/])@(?=(all|channel|room)\b)|<(?=[!@]|at\b)", re.I)


class AppriseSettings(HttpSettings):
    concurrency: int = Field(default=4, ge=1)
    """Each send takes a thread."""
    url: SecretStr

    @field_validator("url")
    @classmethod
    def _trim(cls, url: SecretStr) -> SecretStr:
        return SecretStr(url.get_secret_value().strip())

    @model_validator(mode="after")
    def _check_url(self) -> Self:
        if not importlib.util.find_spec("apprise"):
            raise ValueError("this channel needs Apprise: pip install 'reach-fabric[apprise]'")
        try:
            sample_plugin(self.url.get_secret_value())
            return self
        except ValueError as error:
            reason = excerpt(str(error), self)
        raise ValueError(f"cannot use the `url`: {reason}")

    def secret_texts(self) -> Iterator[str]:
        yield from super().secret_texts()
        yield from secrets_in(self.url.get_secret_value())


class AppriseChannel(HttpChannel[AppriseSettings]):
    """The plugin makes the requests. The base class only judges their answers."""

    Settings = AppriseSettings

    def __init__(self, name: str, settings: AppriseSettings) -> None:
        super().__init__(name, settings)
        self._url = settings.url.get_secret_value()
        sample = sample_plugin(self._url)
        self._most_lines: int = sample.body_max_line_count
        if sample.user:
            self.basic_auth(sample.user, sample.password or "")
        # Its own threads, so that a service that hangs holds up nothing else.
        self._threads = ThreadPoolExecutor(settings.concurrency, f"apprise-{name}")
        self._idle_plugins: list[Any] = []

    @classmethod
    def abilities_for(cls, settings: AppriseSettings) -> Abilities:
        plugin = sample_plugin(settings.url.get_secret_value())
        rich = [format for format in get_args(Format)[1:] if plugin.resolve_format(format) == format]
        return Abilities(
            formats=("text", *rich),
            size=plugin.body_maxlen - plugin.body_reserved if plugin.body_maxlen > 0 else None,
            unit="bytes" if plugin.maxlen_in_bytes else "characters",
            title=plugin.title_maxlen > 0 and not plugin.overflow_amalgamate_title,
            attachments=_ATTACHMENTS if plugin.attachment_support else 0,
        )

    @classmethod
    def profile(cls, settings: AppriseSettings) -> ChannelProfile:
        per_second = sample_plugin(settings.url.get_secret_value()).request_rate_per_sec
        if per_second > 0 and not (settings.rate or settings.bucket):
            settings = settings.model_copy(update={"bucket": Bucket(amount=1, per=1 / per_second)})
        return super().profile(settings)

    @classmethod
    def check_address(cls, address: str) -> None:
        if not _ONE_TARGET.fullmatch(address):
            raise ValueError("must be one target: letters, digits and any of . @ + # ! : = _ -")

    def fits(self, delivery: Delivery) -> bool:
        return not self._most_lines or len(delivery.message.plain.splitlines()) <= self._most_lines

    async def send(self, delivery: Delivery) -> None:
        watch = Watch()
        job = self._threads.submit(self._notify, delivery, watch)
        try:
            failure = await asyncio.wait_for(asyncio.wrap_future(job), self.settings.timeout)
        except TimeoutError:
            kind: FailureKind = "transient" if job.cancel() else "unknown"
            failure = SendFailed(
                kind, f"the service gave no verdict within {self.settings.timeout:g} seconds"
            )
        finally:
            watch.is_abandoned = True
        if failure:
            raise failure

    async def aclose(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        await super().aclose()

    def _notify(self, delivery: Delivery, watch: Watch) -> SendFailed | None:
        with watching(watch):
            try:
                plugin = self._plugin_for(delivery.address)
            except ValueError as error:
                return SendFailed(
                    "permanent", f"cannot use the address: {excerpt(str(error), self.settings)}"
                )
            try:
                # Not `Apprise.notify`, which obeys the URL's `retry` and hides failures under `optional`.
                is_sent = plugin.notify(**_arguments(plugin, delivery.message))
            except (Halt, Exception) as error:
                is_sent = False
                watch.warnings += [] if isinstance(error, Halt) else [repr(error)]
        if not is_sent:
            return self._classify(watch)
        if PLACEHOLDER not in self._url:
            # It may hold a login, but cannot be shared between threads.
            self._idle_plugins.append(plugin)
        return None

    def _plugin_for(self, address: str | None) -> Any:
        with suppress(IndexError):
            return self._idle_plugins.pop()
        if PLACEHOLDER in self._url:
            if address is None:
                raise ValueError(f"the `url` has {PLACEHOLDER}, so send to a person and not to the channel")
            self.check_address(address)
        plugin = load_plugin(self._url, address)
        # Apprise's own 4 seconds would make many a slow success `unknown`.
        plugin.socket_read_timeout = self.settings.timeout
        plugin.socket_connect_timeout = self.settings.timeout / 2
        return plugin

    def _classify(self, watch: Watch) -> SendFailed:
        if watch.answers and watch.error is None:
            verdict = self.verdict(last := watch.answers[-1])
            kind: FailureKind = (
                "unknown" if verdict == "ok" else "permanent" if verdict == "expired" else verdict
            )
            failure = self.failure(kind, last)
        else:
            words = excerpt(str(watch.error or "".join(watch.warnings[-1:])), self.settings)
            failure = SendFailed(
                "transient" if watch.never_connected else "unknown", f"the send failed: {words}"
            )
        # Only the plugin knows whether such a request was a login, or a part of the message.
        if any(answer.status < 300 for answer in watch.answers):
            return SendFailed("unknown", f"a request succeeded, but not the whole send: {failure}")
        return failure


def _arguments(plugin: Any, message: Message) -> dict[str, Any]:
    from apprise import AppriseAttachment
    from apprise.attachment.memory import AttachMemory

    versions = {"html": message.html, "markdown": message.markdown}
    rich = (format for format, body in versions.items() if body and plugin.resolve_format(format) == format)
    format = next(rich, "text")
    title = _without_pings(" ".join((message.title or "").split()))
    files = [
        AttachMemory(file.content, file.name, file.media_type) for file in message.attachments if not file.url
    ]
    return {
        "body": _without_pings(versions.get(format) or message.plain),
        "body_format": format,
        "title": clip(title, plugin.title_maxlen) if plugin.title_maxlen > 0 else title,
        "attach": AppriseAttachment(files) if files else None,
        # The body fits, but a plugin's escapes may lengthen it. The other modes would lose the end.
        "overflow": "split",
    }


def _without_pings(text: str) -> str:
    return _PING.sub(rf"\g<0>{ZERO_WIDTH_SPACE}", text)
