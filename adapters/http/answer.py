"""What an HTTP server answered."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz


@dataclass(frozen=True, slots=True)
class HttpAnswer:
    status: int
    headers: Mapping[str, str]
    """Names match in any case."""
    body: bytes
    """Only its start, if it was long, slow or cut off."""

    @property
    def retry_after(self) -> float | None:
        """The seconds that `Retry-After` asks for, as a number or a date. None if it makes no sense."""
        asked = self.headers.get("retry-after", "")
        try:
            date = parsedate_tz(asked)
            return mktime_tz(date) - time.time() if date else float(asked)
        except (ValueError, OverflowError):
            return None
