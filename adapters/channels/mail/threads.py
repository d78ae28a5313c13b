"""Message-IDs. Ours are signed, so that one in a reply or a bounce proves that the mail was received."""

import hmac
import re
from collections.abc import Iterable
from typing import NamedTuple, Self

MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,250}>")
_SIGNED = re.compile(r"<([0-9a-f]{1,128})\.([0-9a-f]{24})@")
_MOST_REFERENCES = 5


class Signer:
    """It keeps no state, so a reply is recognized however late it comes."""

    def __init__(self, secret: str | None, domain: str) -> None:
        self._key = secret.encode() if secret else None
        self.domain = domain if domain.isascii() else domain.encode("idna").decode()

    def message_id(self, delivery_id: str, address: str) -> str:
        signature = f".{self._signature(self._key, delivery_id, address)}" if self._key else ""
        return f"<{delivery_id}{signature}@{self.domain}>"

    def recognize(self, message_id: str, addresses: Iterable[str]) -> tuple[str, str] | None:
        """The id of the delivery, and which of these addresses it went to."""
        if self._key and (signed := _SIGNED.match(message_id.lower())):
            for address in addresses:
                if hmac.compare_digest(signed[2], self._signature(self._key, signed[1], address)):
                    return signed[1], address
        return None

    @staticmethod
    def _signature(key: bytes, delivery_id: str, address: str) -> str:
        return hmac.digest(key, f"{delivery_id} {address.lower()}".encode(), "sha256")[:12].hex()


class Thread(NamedTuple):
    """What a reply needs of the mail that it answers."""

    references: tuple[str, ...] = ()
    """Ending with that mail's own id."""
    subject: str = ""

    @classmethod
    def parse(cls, text: str | None) -> Self:
        """Of `str(thread)` or a bare Message-ID. Anything else is no thread."""
        ids, _, subject = (text or "").partition("\n")
        references = tuple(ids.split(" "))
        return cls(references, subject) if all(map(MESSAGE_ID.fullmatch, references)) else cls()

    def __str__(self) -> str:
        first, later = self.references[:1], self.references[1:]
        return f"{' '.join(first + later[1 - _MOST_REFERENCES :])}\n{self.subject}"
