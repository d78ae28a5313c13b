"""What the channels to one phone share: numbers, keys, and what a push notification shows."""

import hashlib
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from reach_fabric.adapters.http.settings import HttpSettings
from reach_fabric.protocols.channel import SendFailed
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.section import Text

OLDEST_REPLY = 12 * 3600
"""Seconds. It outlasts providers' retries, and a reply's id is remembered for longer still."""
SETTLING = 60
"""Seconds after a try, within which a provider's records may not show it yet."""

_LONGEST_LINK = 500


def check_number(typed: str) -> str:
    digits = typed.translate(dict.fromkeys(map(ord, " ()-.")))
    if not (digits.startswith("+") and digits[1:].isdecimal() and digits.isascii() and 7 < len(digits) <= 16):
        raise ValueError('must be a phone number with its country code, in quotes, as in "+49 151 23456789"')
    return digits


Digits = Annotated[Text, Field(coerce_numbers_to_str=True)]
"""Text that YAML may take for a number."""
Number = Annotated[Digits, AfterValidator(check_number)]


def _text_or_file(given: Any) -> Any:
    if not isinstance(given, str | Path) or str(given).lstrip().startswith(("{", "-----")):
        return given
    try:
        return Path(given).expanduser().read_text(encoding="utf-8-sig")
    except (OSError, ValueError):
        # It is not quoted, since it may be a damaged key.
        raise ValueError("must be what the key's file holds, or the path of that file") from None


KeyFile = Annotated[SecretStr, BeforeValidator(_text_or_file)]


def load_private_key(pem: SecretStr) -> Any:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        # A key in an environment variable often has its line breaks spelt out.
        return load_pem_private_key(
            pem.get_secret_value().strip().replace("\\n", "\n").encode(), password=None
        )
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise ValueError("holds no private key in PEM form, or one that needs a password") from None


def signed_jwt(pem: SecretStr, algorithm: str, header: dict[str, Any], claims: dict[str, Any]) -> str:
    import jwt

    key = jwt.Key.load(load_private_key(pem), algorithm)
    return jwt.encode(claims, key, headers=header)


class PhoneSettings(HttpSettings):
    to: Text | None = None
    """Who gets what is sent straight to `channel:NAME`."""


def require_settled(delivery: Delivery) -> None:
    """For `look_up`, before it takes a missing record to mean that nothing was sent."""
    if delivery.tried_ago is None or delivery.tried_ago < SETTLING:
        raise SendFailed("transient", "the provider has no record of it yet")


@dataclass(frozen=True)
class Notification:
    alert: dict[str, str]
    """`body`, and `title` if there is one."""
    data: dict[str, str]
    """For the app: `delivery_id`, and a `url` to open if there is one."""

    @classmethod
    def of(cls, delivery: Delivery) -> "Notification":
        message = delivery.message
        alert, data = {"body": message.plain}, {"delivery_id": delivery.id}
        if message.title:
            alert["title"] = message.title
        # This copy cannot be cut to fit, so a long link is only in the body.
        url = (delivery.reply and delivery.reply.url) or (message.action and message.action.url)
        if url and len(url.encode()) <= _LONGEST_LINK:
            data["url"] = url
        return cls(alert, data)


def collapse_id(delivery: Delivery) -> str:
    """A repeat takes the place of the notification that has the same id. Apple allows it 64 bytes."""
    return delivery.id if len(delivery.id) <= 64 else hashlib.sha256(delivery.id.encode()).hexdigest()


def apple_headers(delivery: Delivery, time_to_live: float) -> dict[str, str]:
    return {
        "apns-push-type": "alert",
        "apns-priority": "5" if delivery.priority == "bulk" else "10",
        "apns-expiration": str(int(time.time() + time_to_live)),
        "apns-collapse-id": collapse_id(delivery),
    }
