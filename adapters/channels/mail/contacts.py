"""Email addresses, and text that is safe in a header."""

import email.utils
import re
from email.header import Header
from typing import NamedTuple, Self

_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"
ADDRESS = re.compile(rf"(?P<local>{_ATOM}(?:\.{_ATOM})*)@[\w-]+(?:\.[\w-]+)*")
_NAMED_ADDRESS = re.compile(r'"?(?P<name>[^<>@]{0,200}?)"? {0,9}<(?P<address>[^<>]*)>')
_AROUND_ADDRESSES = re.compile(r'[\s<>(),;:"\[\]]+')
_LONGEST_ADDRESS = 254


class Contact(NamedTuple):
    name: str
    address: str

    @classmethod
    def parse(cls, text: str) -> Self:
        named = _NAMED_ADDRESS.fullmatch(text)
        name, address = (named["name"], named["address"]) if named else ("", text)
        parts = ADDRESS.fullmatch(address)
        if not parts or not name.isprintable():
            raise ValueError("must be one email address, as in ed@example.com or Ed <ed@example.com>")
        if len(parts["local"].encode()) > 64 or len(address.encode()) > _LONGEST_ADDRESS:
            raise ValueError("an email address has at most 254 bytes, 64 of them before the @")
        return cls(name, address)

    def as_header(self) -> str:
        if not self.name:
            return self.address
        name = f'"{email.utils.quote(self.name)}"' if _needs_no_encoding(self.name) else _encode(self.name)
        return f"{name} <{self.address}>"


def domain_of(address: str) -> str:
    return address.rpartition("@")[2]


def addresses_in(text: str) -> list[str]:
    """Whatever has the form of an address, once each and in lower case."""
    words = (word.strip(".'") for word in _AROUND_ADDRESSES.split(text.lower()))
    return list(dict.fromkeys(w for w in words if len(w) <= _LONGEST_ADDRESS and ADDRESS.fullmatch(w)))


def one_line(text: str) -> str:
    return re.sub(r"[\x00-\x20\x7f-\x9f\u2028\u2029]+", " ", text).strip()


def header_text(line: str) -> str:
    return line if _needs_no_encoding(line) else _encode(line)


def _needs_no_encoding(text: str) -> bool:
    return text.isascii() and "=?" not in text


def _encode(text: str) -> str:
    return Header(text, "utf-8", header_name="Subject").encode(linesep="\r\n")
