"""Requests to URLs that callers supply, which must not lead to a private address."""

import asyncio
import re
import socket
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import TYPE_CHECKING

from reach_fabric.protocols.channel import SendFailed
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.wording import clip

if TYPE_CHECKING:
    import httpx

    from reach_fabric.adapters.http.answer import HttpAnswer
    from reach_fabric.adapters.http.client import HttpClient

_LONGEST_URL, _PATIENCE = 8000, 10
_HOST = re.compile(rb"[\w.:-]+")
_NAT64, _UNICAST = ip_network("64:ff9b::/96"), ip_network("2000::/3")
# Not every version of Python counts these as private. The last is Azure's platform address.
_ALSO_PRIVATE = [ip_network(text) for text in ("192.0.0.0/24", "2001::/23", "3fff::/20", "168.63.129.16")]


def _unwrapped(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """The IPv4 address that an IPv6 one leads to, if it does."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


class UrlRules:
    """`allowed` holds names of hosts, addresses and networks."""

    def __init__(self, allowed: Iterable[str] = ()) -> None:
        self._hosts, self._networks = {entry.lower() for entry in allowed}, []
        for entry in self._hosts:
            with suppress(ValueError):
                self._networks.append(ip_network(entry))

    def names(self, host: str) -> bool:
        """Whether the host is allowed whatever it stands for."""
        return host.lower().removesuffix(".") in self._hosts

    def allow(self, host: str, resolved: str) -> bool:
        address = _unwrapped(ip_address(resolved))
        if self.names(host) or any(address in net for net in self._networks):
            return True
        is_unicast = address in _UNICAST if address.version == 6 else not address.is_multicast
        return is_unicast and address.is_global and not any(address in net for net in _ALSO_PRIVATE)


def parse_url(url: str) -> "httpx.URL":
    import httpx

    try:
        parsed = httpx.URL(url) if len(url) <= _LONGEST_URL and url.isprintable() and " " not in url else None
        is_web = (
            parsed and parsed.scheme in ("http", "https") and _HOST.fullmatch(parsed.raw_host) and parsed.host
        )
    except (httpx.InvalidURL, ValueError):
        parsed, is_web = None, False
    if not (parsed and is_web and 0 < (80 if parsed.port is None else parsed.port) < 2**16):
        raise Rejected("a URL must start with https:// or http://, name a host and have no spaces")
    if parsed.userinfo:
        raise Rejected("a URL cannot hold a login")
    return parsed


class UrlGuard:
    def __init__(self, allowed: Iterable[str] = ()) -> None:
        self._rules = UrlRules(allowed)
        self._client: HttpClient | None = None

    async def check(self, url: str) -> None:
        """Raises `Rejected`. What a name stands for may change, so follow it only with `request`."""
        parsed = parse_url(url)
        try:
            if not self._rules.names(host := parsed.raw_host.decode()):
                await self._resolve(host)
        except OSError:
            raise Rejected(f"the host {clip(parsed.host, 100)} is not known") from None

    async def request(
        self, method: str, url: str, *, headers: Mapping[str, str] | None = None, body: bytes = b""
    ) -> "HttpAnswer":
        """It connects only to addresses that it has just checked, and follows no redirect.

        Raises `Rejected` for a URL that is not allowed, and `SendFailed` if there is no answer.
        """
        from reach_fabric.adapters.http.client import HttpClient
        from reach_fabric.adapters.http.settings import HttpSettings

        parsed = parse_url(url)
        try:
            *others, last = await self._resolve(parsed.raw_host.decode())
        except OSError:
            raise SendFailed("transient", f"cannot connect: {clip(parsed.host, 100)} is not known") from None
        self._client = self._client or HttpClient(HttpSettings())
        send = partial(self._client.request, method, str(parsed), headers=headers, body=body)
        for address in others:
            try:
                return await send(connect_to=address)
            except SendFailed as failure:
                if failure.kind != "transient":
                    raise
        return await send(connect_to=last)

    async def aclose(self) -> None:
        if self._client:
            await self._client.aclose()

    async def _resolve(self, host: str) -> list[str]:
        addresses = await look_up(host)
        if not all(self._rules.allow(host, address) for address in addresses):
            raise Rejected(f"{clip(host, 100)} is not a public address, nor listed in gateway.allow_urls")
        return addresses


async def look_up(host: str) -> list[str]:
    """Raises `OSError`."""
    try:
        async with asyncio.timeout(_PATIENCE):
            found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except UnicodeError:
        raise OSError("not a host's name") from None
    return list(dict.fromkeys(str(address[0]) for *_, address in found))
