"""A message made ready for one channel: in its formats, with its footer, and within its limits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from reach_fabric.fabric.content.footer import links_of, note_of_left_out, ways_to_answer
from reach_fabric.fabric.content.layout import LAYOUTS, TextLayout, heading
from reach_fabric.fabric.content.phrases import phrases_in
from reach_fabric.fabric.content.variants import variant_for
from reach_fabric.protocols.abilities import Abilities, Format
from reach_fabric.protocols.content import Attachment, Message, Question
from reach_fabric.protocols.delivery import Delivery, Reply
from reach_fabric.protocols.markup.markdown import LONGEST
from reach_fabric.protocols.markup.outline import Block, Outline, Run
from reach_fabric.protocols.markup.text import LOOK_AHEAD
from reach_fabric.protocols.markup.versions import Versions
from reach_fabric.protocols.measure import fits, most_characters

_UNITS = {"characters": "characters", "bytes": "bytes", "utf16": "UTF-16 units", "sms": "SMS segments"}
_ROOM_FOR_A_CODE = "W" * 6
_ROOM_FOR_A_LINK = "/a/" + "w" * 26

Bodies = dict[Format, str]


class Unfit(ValueError):
    """What may not be cut leaves no room on this channel for any of the body."""


@dataclass(frozen=True)
class Shortfall:
    reason: str
    fatal: bool = False
    """Whether it cannot go even if it is cut."""


def prepare(
    delivery: Delivery,
    channel: str,
    abilities: Abilities,
    accepts: Callable[[Delivery], bool] = lambda _: True,
) -> Delivery:
    """What the adapter sends. `text` is always set, and so is each format that the channel shows.

    A format is None if it would add nothing to a bare text, or be too long where another is not.
    `accepts` is the adapter's own measure, which knows what its markup and its envelope add.
    """
    if _is_bare_text(delivery.message, abilities) and accepts(delivery):
        return delivery
    try:
        return _Draft(delivery, channel, abilities).ready(accepts)
    except Unfit:
        if not (abilities.title and delivery.message.title):
            raise
    # A title that leaves no room joins the body, where it can be cut.
    return _Draft(delivery, channel, abilities.model_copy(update={"title": False})).ready(accepts)


def shortfall(
    delivery: Delivery, channel: str, abilities: Abilities, public_url: str | None = None
) -> Shortfall | None:
    """Why the channel cannot carry all of it, if so. A question keeps room for its code, and for a link."""
    message = delivery.message
    if (abilities.size is None and not message.attachments) or _is_bare_text(message, abilities):
        return None
    if isinstance(message, Question) and delivery.reply is None:
        code = _ROOM_FOR_A_CODE if abilities.replies else None
        reply = Reply(code=code, url=public_url and public_url + _ROOM_FOR_A_LINK)
        delivery = delivery.model_copy(update={"reply": reply})
    try:
        draft = _Draft(delivery, channel, abilities)
        if abilities.size is not None and not draft.whole(abilities.formats):
            draft.cut(abilities.formats)
            return Shortfall(f"it is longer than {_limit(abilities)}")
    except Unfit as unfit:
        return Shortfall(str(unfit), fatal=True)
    if not draft.left_out:
        return None
    room = abilities.attachments
    return Shortfall(
        f"its attachments are over {room:,} bytes" if room else "the channel takes no attachments"
    )


def _is_bare_text(message: Message, abilities: Abilities) -> bool:
    """Whether it can go as it is, and no other format would show it any better."""
    extras = message.markdown or message.html or message.variants or message.attachments or message.action
    if extras or isinstance(message, Question) or (message.title and not abilities.title):
        return False
    return message.text is not None and "text" in abilities.formats and fits(message.text, abilities)


def _limit(abilities: Abilities) -> str:
    if abilities.size is None:
        return "the provider's limit"
    return f"the channel's limit of {abilities.size:,} {_UNITS[abilities.unit]}"


class _Draft:
    def __init__(self, delivery: Delivery, channel: str, abilities: Abilities) -> None:
        self.message = message = variant_for(delivery.message, channel, delivery.language)
        if message.template:
            raise Unfit(f"the template {message.template!r} can no longer be filled in")
        self._delivery, self._abilities = delivery, abilities
        self._phrases = phrases = phrases_in(message.language or delivery.language)
        self.title = message.title if abilities.title else None
        self._heading = [] if abilities.title else heading(message.title)
        self.carried, self.left_out = _share_room(message.attachments, abilities.attachments)
        self._links = [*links_of(message), *note_of_left_out(self.left_out, phrases)]
        self._answering = ways_to_answer(message, delivery.reply, phrases)

    def ready(self, accepts: Callable[[Delivery], bool]) -> Delivery:
        formats = self._abilities.formats
        if whole := self.whole(formats):
            # All of it as text is better than part of it with its styles.
            text: Bodies = {name: body for name, body in whole.items() if name == "text"}
            for bodies in filter(None, (whole, text)):
                if accepts(delivery := self._carrying(bodies, is_cut=False)):
                    return delivery
        if self._is_only_words() and "text" in formats:
            formats = ("text",)
        bodies = self.cut(formats, lambda bodies: accepts(self._carrying(bodies, is_cut=True)))
        return self._carrying(bodies, is_cut=True)

    def _is_only_words(self) -> bool:
        additions = self._heading or self._links or self._answering
        return not (additions or self.message.markdown or self.message.html)

    def _carrying(self, bodies: Bodies, *, is_cut: bool) -> Delivery:
        fields: dict[str, object] = {name: bodies.get(name) for name in LAYOUTS}
        fields |= {"text": bodies.get("text") or self._text, "title": self.title}
        message = self.message.model_copy(update=fields | {"attachments": self.carried})
        return self._delivery.model_copy(update={"message": message, "cut": is_cut or bool(self.left_out)})

    @cached_property
    def _text(self) -> str:
        return (self.whole(["text"]) or self.cut(["text"]))["text"]

    def whole(self, formats: Sequence[Format]) -> Bodies:
        """Those of the formats in which all of it fits."""
        footer, body = self._links + self._answering, self.message.versions
        if body.is_huge_text and ("text" in formats or 0 < most_characters(self._abilities) <= LONGEST):
            formats = [name for name in formats if name == "text" or getattr(body, name)]
        bodies = {name: LAYOUTS[name](self._heading, body, []).whole(footer) for name in formats}
        return {name: body for name, body in bodies.items() if fits(body, self._abilities)}

    def cut(self, formats: Sequence[Format], accepts: Callable[[Bodies], bool] = bool) -> Bodies:
        """Links are kept if they leave room for some of the body. The ways to answer always are."""
        phrases, body, whole_on = self._phrases, self.message.versions, self._delivery.whole_on
        most = most_characters(self._abilities) or LONGEST
        if body.is_huge_text:
            body = Versions(body.as_text().lstrip()[: most + LOOK_AHEAD])
        notices = [phrases.whole_on.format(whole_on), phrases.cut] if whole_on else [phrases.cut]
        for (cuttable, kept), notice in product([([], self._links), (self._links, [])], notices):
            footer = [Block([Run(notice)]), *kept, *self._answering]
            cuts = {name: _Cut(LAYOUTS[name](self._heading, body, cuttable), footer) for name in formats}
            if bodies := self._longest(cuts, most, accepts):
                return bodies
        what = "its choices and the ways to answer leave" if self._answering else "a notice of the cut leaves"
        raise Unfit(f"{what} no room for its text within {_limit(self._abilities)}")

    def _longest(self, cuts: dict[Format, "_Cut"], most: int, accepts: Callable[[Bodies], bool]) -> Bodies:
        """The longest beginnings that fit. Nothing if none of the body does."""
        lengths = {name: cut.longest(self._abilities, most) for name, cut in cuts.items()}

        def at(length: int) -> Bodies:
            bodies = {name: cut.at(min(length, lengths[name])) for name, cut in cuts.items()}
            return {name: body for name, body in bodies.items() if body and fits(body, self._abilities)}

        def is_accepted(length: int) -> bool:
            bodies = at(length)
            return not bodies or accepts(bodies)

        longest = max(lengths.values())
        return at(longest if is_accepted(longest) else _greatest(longest - 1, is_accepted))


class _Cut:
    """A body's beginning in one format, with a footer."""

    def __init__(self, layout: TextLayout, footer: Outline) -> None:
        self._layout, self._ending = layout, layout.write(footer)

    def at(self, length: int) -> str:
        start = self._layout.beginning(length) if length else ""
        return start and self._layout.join(start, self._ending)

    def longest(self, abilities: Abilities, most: int) -> int:
        return most if abilities.size is None else _greatest(most, lambda n: fits(self.at(n), abilities))


def _greatest(high: int, holds: Callable[[int], bool]) -> int:
    """The greatest length up to `high` that was seen to hold, or 0. It may fall a thousandth short."""
    best = 0
    while high - best > best // 1000:
        length = (best + high + 1) // 2
        if holds(length):
            best = length
        else:
            high = length - 1
    return best


def _share_room(files: tuple[Attachment, ...], room: int) -> tuple[tuple[Attachment, ...], list[Attachment]]:
    """The files that go, and those that cannot. A link is neither, since it is in the footer."""
    carried, left_out, left = [], [], room
    for file in files:
        if file.url:
            continue
        if room and file.size <= left:
            carried.append(file)
            left -= file.size
        else:
            left_out.append(file)
    return tuple(carried), left_out
