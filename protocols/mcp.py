"""What is fixed of MCP: the config's section of remote servers, their payload, and how long calls wait."""

import re
from contextlib import suppress
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from reach_fabric.protocols.codec import Terse
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.section import Section, Text

MCP = "mcp:"
WAIT, LONGEST_WAIT = 45, 86400
"""Seconds for which a call of one of our tools waits for its task. Many clients give up after 60."""


def check_wait(given: float | str | None) -> float:
    with suppress(ValueError):
        if 0 <= (seconds := float(WAIT if given is None else given)) <= LONGEST_WAIT:
            return seconds
    raise Rejected(f"wait must be a number of seconds from 0 to {LONGEST_WAIT:,}")


def _check_url(secret: SecretStr) -> SecretStr:
    url = secret.get_secret_value().strip()
    if not re.fullmatch(r"https?://[^\s/?#]\S*", url, re.IGNORECASE) or not _has_host(url):
        raise ValueError("must be a URL that starts with https:// or http:// and has no spaces")
    return SecretStr(url)


def _has_host(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _check_header(secret: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[ -~]+", value := secret.get_secret_value().strip()):
        raise ValueError("must be one line of printable ASCII, and not empty")
    return SecretStr(value)


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _as_text(given: Any) -> Any:
    return str(given) if isinstance(given, int | float) else given


Secret = Annotated[SecretStr, BeforeValidator(_as_text)]
Words = Annotated[tuple[Text, ...], BeforeValidator(_as_list)]
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")]
VariableName = Annotated[str, Field(pattern=r"^[^=\x00]+$")]


class McpServer(Section):
    url: Annotated[SecretStr, AfterValidator(_check_url)] | None = None
    headers: dict[HeaderName, Annotated[Secret, AfterValidator(_check_header)]] = Field(default_factory=dict)
    command: Secret | None = None
    """A program or, with no `args`, a whole command line. No shell reads it."""
    args: tuple[Secret, ...] = ()
    env: dict[VariableName, Secret] = Field(default_factory=dict)
    cwd: Text | None = None
    tools: Words | None = None
    """The only tools that may be called. The default is all."""
    idempotent: dict[Text, bool] = Field(default_factory=dict)
    """Whether a tool may be called twice, where the server's own hints are missing or wrong."""
    timeout: float = Field(default=120, gt=0, allow_inf_nan=False)
    check_every: float = Field(default=15, gt=0, allow_inf_nan=False)
    attempts: int = Field(default=3, ge=1)
    concurrency: int = Field(default=64, ge=1)
    handoff: Words = ()
    repeatable: bool = False

    @model_validator(mode="after")
    def _check_transport(self) -> Self:
        # Having neither is judged later: under `app.test`, a field with a `${NAME}` is left out.
        if self.url and (self.command or self.args or self.env or self.cwd):
            raise ValueError("a server with a `url` takes no `command`, `args`, `env` or `cwd`")
        if self.command and self.headers:
            raise ValueError("a server with a `command` takes `env`, not `headers`")
        return self


class ToolCall(Terse):
    """The payload of `mcp:NAME`."""

    tool: str
    """As the server names it."""
    arguments: dict[str, Any] = Field(default_factory=dict)
