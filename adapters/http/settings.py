"""Settings that HTTP channels share. Checking them imports no HTTP library."""

from typing import Annotated

from pydantic import AfterValidator, AnyHttpUrl, Field, SecretStr, ValidationError

from reach_fabric.protocols.channel import ChannelSettings


def _normalize_url(url: SecretStr) -> SecretStr:
    text = url.get_secret_value().strip()
    # The URL parser would drop or encode white space within, and the request would go astray.
    if len(text.split()) == 1:
        try:
            return SecretStr(str(AnyHttpUrl(text)))
        except ValidationError:
            pass
    raise ValueError("must be a URL that starts with https:// or http:// and has no spaces")


SecretUrl = Annotated[SecretStr, AfterValidator(_normalize_url)]
"""An endpoint's URL, which is often all that it takes to post there."""


class HttpSettings(ChannelSettings):
    timeout: float = Field(default=20, gt=0)
    """Seconds for a whole exchange, of which connecting may take half."""
