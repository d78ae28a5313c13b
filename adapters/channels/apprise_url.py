"""An Apprise URL: its secrets, and the plugin that it names."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

from reach_fabric.adapters.channels.apprise_watch import Halt, Watch, watching

PLACEHOLDER = "{address}"
_SAMPLE_ADDRESSES = ("15555550100", "someone@example.com", "a" * 30)
_SHORTEST_SECRET = 4


def load_plugin(url: str, address: str | None = None) -> Any:
    """Raises `ValueError`, whose words are not redacted."""
    from apprise import Apprise, AppriseAsset

    # A redirect would take the URL's credentials to another host.
    asset = AppriseAsset(http_redirects=False)
    with watching(Watch()) as watch, suppress(Halt):
        plugin = Apprise.instantiate(url.replace(PLACEHOLDER, quote(address or "", safe="")), asset)
        # A plugin only warns of a target that it drops, and may then send to a default one.
        if plugin is not None and not watch.warnings:
            return plugin
    raise ValueError(
        f"Apprise does not accept it: {watch.warnings[0] if watch.warnings else 'it is malformed'}"
    )


def sample_plugin(url: str) -> Any:
    """One that shows the service's limits, and must not send. Raises `ValueError`."""
    *others, last = _SAMPLE_ADDRESSES
    for address in others if PLACEHOLDER in url else ():
        with suppress(ValueError):
            return load_plugin(url, address)
    return load_plugin(url, last)


def secrets_in(url: str) -> Iterator[str]:
    """Any part may be one: plugins keep tokens in the login, the host, the path and the query."""
    rest = url.partition("://")[2] or url
    if login := re.match(r"([^/?#]*)@", rest):
        yield from login[1].split(":", 1)
    for part in re.split(r"[/?#&=:@]", rest):
        if len(part) >= _SHORTEST_SECRET:
            yield from (part, part.lower(), unquote(part).upper())
