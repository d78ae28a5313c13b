"""A question's one-time link. Whoever has it can answer, so the store, logs and spans never do."""

import re
import secrets

from reach_fabric.protocols.delivery import Delivery

LINK_PATH, UNSUBSCRIBE_PATH, TRACKING_PATH = "/a/", "/u/", "/t/"

# Letters and digits alone, which no mail client takes for the end of a link. 26 of them are 130 bits.
_ALPHABET, _LENGTH = "abcdefghijklmnopqrstuvwxyz234567", 26
_LINK = re.compile(rf"({LINK_PATH})[a-z2-7]{{{_LENGTH}}}\b|({UNSUBSCRIBE_PATH}|{TRACKING_PATH})[\w-]{{128,}}")


def new_token() -> str:
    return "".join(secrets.choice(_ALPHABET) for _ in range(_LENGTH))


def without_link(text: str, delivery: Delivery) -> str:
    """A provider's complaint may quote the message, or a cut piece of it."""
    if not (delivery.reply and delivery.reply.url):
        return text
    return re.sub(f"{delivery.reply.url[-_LENGTH:][:6]}[a-z2-7]*", "***", text)


def without_links(text: str) -> str:
    """What a person sends back may quote any link that they were sent."""
    return _LINK.sub(r"\1\2***", text)
