"""A message made ready for one channel: in its formats, with its footer, and within its limits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

from reach_fabric.fabric.content.footer import links_of, note_of_left_out, ways_to_answer
from reach_fabric.fabric.content.layout import LAYOUTS, TextLayout, heading
from reach_fabric.fabric.content.phrases import phrases_in
from reach_fabric.fabric.content.variants import variant_for
from reach_fabric.protocols.abilities import Abilities, Format
from reach_fabric.protocols.content import Attachment, Delivery, Message, Question, Reply
from reach_fabric.protocols.markup.markdown import LONGEST
from reach_fabric.protocols.markup.outline import Block, Outline, Run
from reach_fabric.protocols.markup.text import LOOK_AHEAD
from reach_fabric.protocols.markup.versions import Versions
from reach_fabric.protocols.measure import fits, length_of, most_characters

_UNITS = {"characters": "characters", "bytes": "bytes", "utf16": "UTF-16 units", "sms": "SMS segments"}
_ROOM_FOR_A_CODE = "W" * 6
_ROOM_FOR_A_LINK = "/a/" + "w" * 26


class Unfit(ValueError):
    """What may not be cut leaves no room on this channel for any of the body."""


@dataclass(frozen=True)
class Shortfall:
    reason: str
    fatal: bool = False
    """Whether it cannot go even if it is cut."""


def prepare(
    delivery: Delivery, channel: str, abilities: Abilities, accepts: Callable[[Delivery], bool] | None = None
) -> Delivery:
    """What the adapter sends. `text` is always set, and so is each format that the channel shows.

    A format is None if it would add nothing to a bare text, or be too long where another is not.
    `accepts` is the adapter's own measure, which knows what its markup and its envelope add.
    """
    prepared = _within(delivery, channel, abilities)
    if accepts is None or accepts(prepared):
        return prepared
    longest = max(length_of(getattr(prepared.message, name) or "", abilities.unit) for name in LAYOUTS)
    # A title that leaves no room joins the body, where it can be cut.
    titles = [abilities.title, *([False] if prepared.message.title else [])]
    for title in titles:
        room = longest + (0 if title else length_of(prepared.message.title or "", abilities.unit))
        if best := _longest_accepted(
            delivery, channel, abilities.model_copy(update={"title": title}), room, accepts
        ):
            return best
    raise Unfit("what may not be cut leaves no room for its text within the provider's limit")


def _longest_accepted(
    delivery: Delivery, channel: str, abilities: Abilities, high: int, accepts: Callable[[Delivery], bool]
) -> Delivery | None:
    """It stops within a hundredth of the best size, since each try is a whole cut."""
    low, high, best = 1, min(high, abilities.size or high), None
    while low <= high and not (best and high - low < high // 100):
        size = (low + high) // 2
        try:
            candidate = _within(delivery, channel, abilities.model_copy(update={"size": size}))
        except Unfit:
            low = size + 1
            continue
        if accepts(candidate):
            low, best = size + 1, candidate
        else:
            high = size - 1
    return best


def _within(delivery: Delivery, channel: str, abilities: Abilities) -> Delivery:
    if _is_bare_text(delivery.message, abilities):
        return delivery
    draft = _Draft(delivery, channel, abilities)
    whole = draft.whole(abilities.formats)
    bodies = whole or draft.cut(abilities.formats)
    if "text" not in bodies:
        bodies = bodies | (draft.whole(["text"]) or draft.cut(["text"]))
    fields: dict[str, object] = {name: bodies.get(name) for name in LAYOUTS}
    message = draft.message.model_copy(update=fields | {"attachments": draft.carried, "title": draft.title})
    return delivery.model_copy(update={"message": message, "cut": not whole or bool(draft.left_out)})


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
    return f"the channel's limit of {abilities.size:,} {_UNITS[abilities.unit]}"


class _Draft:
    def __init__(self, delivery: Delivery, channel: str, abilities: Abilities) -> None:
        self.message = message = variant_for(delivery.message, channel, delivery.language)
        if message.template:
            raise Unfit(f"the template {message.template!r} can no longer be filled in")
        self._abilities, self._whole_on = abilities, delivery.whole_on
        self._phrases = phrases = phrases_in(message.language or delivery.language)
        self.title = message.title if abilities.title else None
        self._heading = [] if abilities.title else heading(message.title)
        self.carried, self.left_out = _share_room(message.attachments, abilities.attachments)
        self._links = [*links_of(message), *note_of_left_out(self.left_out, phrases)]
        self._answering = ways_to_answer(message, delivery.reply, phrases)

    def whole(self, formats: Sequence[Format]) -> dict[Format, str]:
        """Those of the formats in which all of it fits."""
        footer, body = self._links + self._answering, self.message.versions
        if body.is_huge_text and ("text" in formats or 0 < most_characters(self._abilities) <= LONGEST):
            formats = [name for name in formats if name == "text" or getattr(body, name)]
        bodies = {name: LAYOUTS[name](self._heading, body, []).whole(footer) for name in formats}
        return {name: body for name, body in bodies.items() if fits(body, self._abilities)}

    def cut(self, formats: Sequence[Format]) -> dict[Format, str]:
        """Links are kept if they leave room for some of the body. The ways to answer always are."""
        phrases, body = self._phrases, self.message.versions
        if body.is_huge_text:
            body = Versions(body.as_text().lstrip()[: most_characters(self._abilities) + LOOK_AHEAD])
        notices = [phrases.whole_on.format(self._whole_on), phrases.cut] if self._whole_on else [phrases.cut]
        for (cuttable, kept), notice in product([([], self._links), (self._links, [])], notices):
            footer = [Block([Run(notice)]), *kept, *self._answering]
            bodies = {
                name: self._longest(LAYOUTS[name](self._heading, body, cuttable), footer) for name in formats
            }
            if any(bodies.values()):
                return {name: body for name, body in bodies.items() if body}
        what = "its choices and the ways to answer leave" if self._answering else "a notice of the cut leaves"
        raise Unfit(f"{what} no room for its text within {_limit(self._abilities)}")

    def _longest(self, layout: TextLayout, footer: Outline) -> str:
        """The longest beginning that fits, with the footer. Nothing if none of the body does."""
        ending, best = layout.write(footer), ""
        low, high = 1, most_characters(self._abilities)
        while low <= high:
            length = (low + high) // 2
            start = layout.beginning(length)
            candidate = start and layout.join(start, ending)
            if fits(candidate, self._abilities):
                low, best = length + 1, candidate or best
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
