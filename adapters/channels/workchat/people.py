"""Whom a message goes to, and whom it pings. Ids end up in lists and in markup, so each is checked."""

import re
from dataclasses import dataclass

from reach_fabric.protocols.channel import SendFailed
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.wording import clip

_ID = re.compile(r"\w[\w.@+-]{0,127}")
_MOBILE = re.compile(r"\+86[ -]?([0-9]{11})")
_ID_RULE = "is one id, of letters, digits and _ . @ + -, which starts with a letter or a digit"


def checked_id(address: str) -> str:
    if not _ID.fullmatch(address):
        raise ValueError(f"an address on this channel {_ID_RULE}")
    return address


@dataclass(frozen=True)
class Mentions:
    users: list[str]
    mobiles: list[str]
    """Without the country code."""
    everyone: bool

    def __bool__(self) -> bool:
        return bool(self.users or self.mobiles or self.everyone)


def mentions_in(message: Message, *, by_mobile: bool) -> Mentions:
    users, mobiles, everyone = [], [], False
    for name in dict.fromkeys(message.mentions):
        if name == "all":
            everyone = True
        elif by_mobile and (mobile := _MOBILE.fullmatch(name)):
            mobiles.append(mobile[1])
        elif _ID.fullmatch(name):
            users.append(name)
        else:
            others = "`all`, a mobile number that starts with +86," if by_mobile else "`all`"
            rule = f"a mention is {others} or a user's id"
            raise SendFailed("permanent", f"cannot mention {clip(name, 40)!r}: {rule}")
    return Mentions(users, mobiles, everyone)
