"""The `gateway` section of the config, and what a token may do there."""

import re
from contextlib import suppress
from datetime import datetime
from ipaddress import ip_network
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BaseModel, ByteSize, Field

from reach_fabric.protocols.callbacks import check_base_url
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.section import Section, Text

Scope = Literal[
    "agents",
    "notify",
    "topics",
    "tools",
    "campaigns",
    "critical",
    "shared",
    "people",
    "inbox",
    "replies",
    "reports",
    "operator",
]
SCOPES: tuple[Scope, ...] = get_args(Scope)


class Forbidden(Rejected):
    """The caller's token does not allow the request."""


def _host_or_network(entry: str) -> str:
    with suppress(ValueError):
        return str(ip_network(entry.strip("[]"), strict=False))
    if not re.fullmatch(r"([\w-]+\.)*[\w-]*[a-z][\w-]*\.?", entry, re.ASCII | re.IGNORECASE):
        raise ValueError("must be a host's name, an address, or a network such as 10.0.0.0/8")
    return entry.lower().removesuffix(".")


class GatewaySettings(Section):
    enabled: bool = True
    host: Text = "127.0.0.1"
    port: int = Field(default=8700, ge=1, le=65535)
    public_url: Annotated[Text, AfterValidator(check_base_url)] | None = None
    """Where callers reach it, if that is through a proxy."""
    body: ByteSize = Field(default=ByteSize(32 * 2**20), ge=1024, le=2**30)
    """The largest request, be it one task, a batch or a file of people."""
    allow_urls: tuple[Annotated[Text, AfterValidator(_host_or_network)], ...] = ()
    """The hosts and networks that a caller's URL may lead to although they are not public."""

    @property
    def url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bare := self.host.strip("[]"), bare)
        return self.public_url or f"http://{f'[{host}]' if ':' in host else host}:{self.port}"


class Grant(BaseModel, frozen=True):
    """What is stored of a token, beside its hash."""

    name: str
    scopes: tuple[str, ...]
    to: tuple[str, ...] = ()
    """If there are any, the patterns of the only addresses that it may send to."""
    rate: int | None = None
    """Requests a minute, where each line of a batch is one. None is no limit."""
    created_at: datetime
    expires_at: datetime | None = None
