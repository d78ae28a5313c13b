"""What a Redis URL says: which servers to try, and how to speak to them."""

import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from redis.asyncio.connection import (
    AbstractConnection,
    Connection,
    SSLConnection,
    UnixDomainSocketConnection,
    parse_url,
)

from reach_fabric.protocols.errors import ConfigError

CONNECT_TIMEOUT = 3.0

Address = tuple[str, int]
"""A host and a port, or a socket's path and 0."""

# urlsplit refuses a list of hosts with an IPv6 address among them.
_URL = re.compile(
    r"(?P<scheme>unix|rediss?(?:\+sentinel)?)://(?:(?P<login>[^/?#]*)@)?"
    r"(?P<hosts>[^/?#@]*)(?P<path>/[^?#]*)?(?:\?(?P<query>[^#]*))?",
    re.IGNORECASE,
)
_FILES = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")
_TLS = (*_FILES, "ssl_ca_data", "ssl_password", "ssl_cert_reqs", "ssl_check_hostname", "ssl_min_version")
_SENTINEL = ("sentinel_username", "sentinel_password")
# redis-py's options for timeouts, retries and health checks would disturb the batches.
_ALWAYS = ("username", "password", "db", "client_name")


@dataclass(frozen=True, eq=False)
class Location:
    shown: str
    addresses: tuple[Address, ...]
    service: str | None
    """If there is one, the addresses are those of its Sentinels."""
    is_tls: bool
    options: dict[str, Any] = field(repr=False)

    def connection(self, address: Address, *, to_sentinel: bool = False) -> AbstractConnection:
        """It never retries by itself, and leaves read timeouts to its user."""
        for name in _FILES:
            if name in self.options and not Path(self.options[name]).exists():
                raise ConfigError(f"{name} in the Redis URL is {self.options[name]}, which does not exist")
        names = (*_TLS, *(_SENTINEL if to_sentinel else _ALWAYS))
        options = {
            "protocol": 2,
            "driver_info": None,
            "socket_timeout": None,
            "socket_connect_timeout": CONNECT_TIMEOUT,
            "socket_read_size": 2**20,
            **{name.removeprefix("sentinel_"): self.options[name] for name in names if name in self.options},
        }
        host, port = address
        if not port:
            return UnixDomainSocketConnection(path=host, **options)
        return (SSLConnection if self.is_tls else Connection)(host=host, port=port, **options)


@cache
def locate(url: str) -> Location:
    """No message quotes the URL, since a mistyped one can have its password anywhere."""
    try:
        return _parse(url)
    except ValueError:
        raise ConfigError(
            "the Redis URL is not valid: use redis://HOST:PORT, rediss://HOST:PORT, unix:///PATH or "
            "redis+sentinel://HOST:PORT,HOST:PORT/SERVICE, and percent-encode a password"
        ) from None


def _parse(url: str) -> Location:
    if not (parts := _URL.fullmatch(url)):
        raise ValueError
    scheme, hosts, path = parts["scheme"].lower(), parts["hosts"], parts["path"] or ""
    is_tls, is_sentinel = scheme.startswith("rediss"), scheme.endswith("sentinel")
    service, database = None, ""
    if scheme == "unix":
        if hosts or not path:
            raise ValueError
        addresses: tuple[Address, ...] = ((unquote(path), 0),)
    else:
        if not (tail := re.fullmatch(r"/([^/@]+)/?(\d*)" if is_sentinel else r"/?()(\d*)", path)):
            raise ValueError
        service, database = unquote(tail[1]) or None, tail[2]
        addresses = tuple(_address(host, 26379 if is_sentinel else 6379) for host in hosts.split(","))

    query = parts["query"] or ""
    allowed = (*_ALWAYS, *(_TLS if is_tls else ()), *(_SENTINEL if is_sentinel else ()))
    if any(name not in allowed for name, _ in parse_qsl(query, keep_blank_values=True)):
        raise ConfigError(
            f"the Redis URL has an option that {scheme}:// does not take. It takes {', '.join(allowed)}."
            + ("" if is_tls else " Those for TLS need rediss://.")
        )
    options = dict(parse_url(f"redis://{parts['login'] or ''}@host/{database}?{query}"))
    if options.get("ssl_cert_reqs", "none") not in ("none", "optional", "required"):
        raise ConfigError("ssl_cert_reqs in the Redis URL must be required, optional or none")
    return Location(f"{scheme}://{hosts}{path}", addresses, service, is_tls, options)


def _address(text: str, usual_port: int) -> Address:
    parts = urlsplit(f"//{text}")
    return parts.hostname or "localhost", parts.port or usual_port
