"""What an HTTP server answered."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from typing import Any

from pydantic_core import from_json


@dataclass(frozen=True)
class HttpAnswer:
    status: int
    headers: Mapping[str, str]
    """Names match in any case."""
    body: bytes
    """Only its start, if it was long, slow or cut off."""

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    @cached_property
    def data(self) -> dict[str, Any]:
        """The JSON object in the body. Empty if it holds anything else."""
        try:
            value = from_json(self.body)
        except ValueError:
            return {}
        return value if isinstance(value, dict) else {}

    def at(self, *path: str | int) -> Any:
        return dig(self.data, *path)

    @property
    def is_page(self) -> bool:
        """Whether it is HTML, and so from a proxy or a firewall. Some APIs label their JSON as HTML."""
        start = self.body[:200].lstrip().lower()
        is_labelled = "html" in self.headers.get("content-type", "")
        return start.startswith((b"<!doctype html", b"<html")) or (is_labelled and start.startswith(b"<"))

    @property
    def retry_after(self) -> float | None:
        """The seconds that `Retry-After` asks for, as a number or a date. None if it makes no sense."""
        asked = self.headers.get("retry-after", "")
        try:
            date = parsedate_tz(asked)
            return mktime_tz(date) - time.time() if date else float(asked)
        except (ValueError, OverflowError):
            return None


def dig(value: Any, *path: str | int) -> Any:
    """What these keys and indexes lead to in JSON of any shape, or None."""
    for step in path:
        try:
            value = None if isinstance(value, str) else value[step]
        except (LookupError, TypeError):
            return None
    return value


def text_at(value: Any, *path: str | int) -> str:
    """A field that a callback must have, be it a string or a number. Raises `ValueError`, naming it."""
    found = dig(value, *path)
    if found == "" or isinstance(found, bool) or not isinstance(found, str | int):
        raise ValueError(f"it has no {'.'.join(map(str, path))}")
    return str(found)
