"""The config's section `a2a`: agents that are served elsewhere."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import AfterValidator, AnyHttpUrl, BeforeValidator, Field, SecretStr, ValidationError

from reach_fabric.protocols.limits import Replicas
from reach_fabric.protocols.section import Section, Text


def _check_url(url: str) -> str:
    try:
        parsed = AnyHttpUrl(url)
    except ValidationError:
        raise ValueError("must be a URL that starts with https:// or http://") from None
    if len(url.split()) > 1 or parsed.username or parsed.password or parsed.query or parsed.fragment:
        raise ValueError(
            "must have no spaces, login, query or fragment. Give secrets as `token` or `headers`"
        )
    return str(parsed)


def _check_header(value: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[ -~]+", text := value.get_secret_value().strip()):
        raise ValueError("must be one line of ASCII, and not empty")
    return SecretStr(text)


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


_Url = Annotated[Text, AfterValidator(_check_url)]
_HeaderValue = Annotated[SecretStr, AfterValidator(_check_header)]


class RemoteAgent(Section):
    url: _Url | None = None
    """Where its card is. Only `app.test`, which reads no `${NAME}`, may leave it out."""
    endpoint: _Url | None = None
    """Where requests go, in place of what the card says."""
    token: _HeaderValue | None = None
    headers: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], _HeaderValue] = Field(
        default_factory=dict
    )
    description: Text | None = None
    """What a model sees of it as a tool."""
    ask: Text | None = None
    """Who answers when it needs input: `caller`, or an address."""
    reconnect: float = Field(default=60, ge=0, allow_inf_nan=False)
    """Seconds for which a task that it has accepted may be out of reach before an attempt fails."""
    attempts: int = Field(default=3, ge=1)
    timeout: float = Field(default=3600, gt=0, allow_inf_nan=False)
    concurrency: int = Field(default=256, ge=1)
    replicas: Annotated[Replicas, BeforeValidator(Replicas.parse)] = Replicas(0, 1)
    handoff: Annotated[tuple[Text, ...], BeforeValidator(_as_list)] = ()
    repeatable: bool = False

    def all_headers(self) -> dict[str, str]:
        bearer = {"authorization": f"Bearer {self.token.get_secret_value()}"} if self.token else {}
        return bearer | {name.lower(): value.get_secret_value() for name, value in self.headers.items()}

    def secret_texts(self) -> Iterator[str]:
        for value in self.all_headers().values():
            yield from (value, value.rpartition(" ")[2])
