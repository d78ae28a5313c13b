"""Settings that HTTP channels share. Checking them imports no HTTP library."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, AnyHttpUrl, Field, SecretStr, ValidationError

from reach_fabric.protocols.channel import ChannelSettings


def _normalize_url(url: str) -> str:
    # The URL parser would drop or encode white space within, and the request would go astray.
    if len(url.split()) == 1:
        try:
            return str(AnyHttpUrl(url.strip()))
        except ValidationError:
            pass
    raise ValueError("must be a URL that starts with https:// or http:// and has no spaces")


def _normalize_base(url: str) -> str:
    if re.search(r"[@?#]", url):
        raise ValueError("must have no login, query or fragment")
    return _normalize_url(url).rstrip("/")


def _check_credential(secret: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]+", text := secret.get_secret_value().strip()):
        raise ValueError("must be printable ASCII with no spaces, and not empty")
    return SecretStr(text)


SecretUrl = Annotated[
    SecretStr, AfterValidator(lambda url: SecretStr(_normalize_url(url.get_secret_value())))
]
"""An endpoint's URL, which is often all that it takes to post there."""
BaseUrl = Annotated[str, AfterValidator(_normalize_base)]
"""Where a provider's API is, with no slash at its end."""
Credential = Annotated[SecretStr, AfterValidator(_check_credential)]
"""A key or a token that is safe to put in a header."""


def limited_when(field: str, given: Any, **limits: object) -> Any:
    """Settings as given, with other default limits if they have that field. For a `before` validator."""
    if isinstance(given, Mapping) and given.get(field):
        return {**given, **{name: limit for name, limit in limits.items() if given.get(name) is None}}
    return given


class HttpSettings(ChannelSettings):
    concurrency: int = Field(default=100, ge=1)
    """Sends in flight share the store's disk syncs, so fewer cost more each."""
    timeout: float = Field(default=20, gt=0)
    """Seconds for a whole exchange, of which connecting may take half."""
