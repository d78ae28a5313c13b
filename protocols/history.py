"""Where finished work is archived, for how long, and how the archive is doing."""

from typing import Annotated, Any

from msgspec import Struct
from pydantic import AfterValidator, BeforeValidator, Field

from reach_fabric.protocols.policy import Span, span_seconds
from reach_fabric.protocols.section import Section, Text, fold_case

_DAY = 86400
FOREVER = 36500 * _DAY


def _or_forever(given: Any) -> Any:
    return FOREVER if fold_case(given) == "forever" else span_seconds(given)


def _at_least_a_day(seconds: float) -> float:
    if seconds < _DAY:
        raise ValueError("history is kept by the day: write `90 days`, or `forever`")
    return seconds


def _without_secrets(url: str) -> str:
    scheme, _, rest = url.partition("://")
    if rest and ("@" in rest.partition("/")[0] or "?" in rest):
        raise ValueError("credentials go in the environment, such as AWS_SECRET_ACCESS_KEY, not in a URL")
    return f"{scheme.lower()}://{rest}" if rest else url


def _web_address(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError("must start with https:// or http://")
    return url


_Url = Annotated[Text, AfterValidator(_without_secrets)]
_Retention = Annotated[
    float, Field(le=FOREVER), AfterValidator(_at_least_a_day), BeforeValidator(_or_forever)
]


class HistorySettings(Section):
    """It is stored in Redis, so it holds no secret."""

    enabled: bool = True
    url: _Url | None = None
    """`s3://BUCKET/PATH`, another fsspec URL, or a folder. A relative one is inside the data folder."""
    endpoint: Annotated[_Url, AfterValidator(_web_address)] | None = None
    region: Text | None = None
    """These two are for S3."""
    retention: _Retention = 400 * _DAY
    every: Annotated[Span, Field(ge=1, le=3600)] = 10
    """The longest that a row waits for others to be written with."""
    patience: Annotated[Span, Field(ge=1)] = 120
    """How much longer it may wait before the archive counts as stalled."""


class ArchiveStatus(Struct, frozen=True):
    waiting: int = 0
    """The trees and events in Redis that are not in the files yet."""
    lag: float = 0
    """Seconds since the oldest of them."""
    stalled: bool = False
    rows: int = 0
    """How many were ever written."""
    error: str | None = None
    """Why the last try failed."""
