"""The `callbacks` section of the config: where links, replies and receipts come in."""

from typing import Annotated

from pydantic import AfterValidator, AnyHttpUrl, Field, ValidationError

from reach_fabric.protocols.section import Section, Text


def check_base_url(given: str) -> str:
    try:
        url = AnyHttpUrl(given)
    except ValidationError:
        url = None
    if url is None or len(given.split()) > 1:
        raise ValueError("must be a URL that starts with https:// or http:// and has no spaces")
    if url.username or url.password or url.query is not None or url.fragment is not None:
        raise ValueError("is sent to people in links, so it can have no login, query or fragment")
    return str(url).rstrip("/")


class Callbacks(Section):
    public_url: Annotated[Text, AfterValidator(check_base_url)] | None = None
    """Where people and providers reach the server. Without it, nothing listens and questions have no link."""
    host: Text = "127.0.0.1"
    port: int = Field(default=8484, ge=1, le=65535)
