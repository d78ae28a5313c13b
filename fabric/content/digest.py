"""Several messages as one, with nothing dropped."""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate

from reach_fabric.fabric.content.footer import links_of
from reach_fabric.fabric.content.layout import LAYOUTS, heading
from reach_fabric.fabric.content.phrases import phrases_in
from reach_fabric.fabric.content.prepare import shortfall
from reach_fabric.fabric.content.variants import variant_for
from reach_fabric.protocols.abilities import Abilities, Format
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.markup import html as safe_html
from reach_fabric.protocols.markup.outline import Block

_LARGEST = 1_000_000
"""Characters of the members as they are stored, so that their digest stays below the limit of a payload."""


def digest(messages: Sequence[Message], channel: str | None, language: str | None) -> Message:
    """Each member keeps its title, body, links and attachments. A lone message comes back as it is."""
    if len(messages) == 1:
        return messages[0]
    members = [variant_for(message, channel, language) for message in messages]
    html = None
    if any(member.html for member in members):
        # If together they have too many tags, the html is derived from the markdown.
        with suppress(ValueError):
            html = safe_html.check(_joined(members, "html"))
    intents = {member.intent for member in members}
    merged = Message(
        _joined(members, "text"),
        markdown=_joined(members, "markdown") if any(map(_has_markup, members)) else None,
        html=html,
        title=phrases_in(language).digest.format(len(members)),
        attachments=[file for member in members for file in member.attachments if not file.url],
        mentions=list(dict.fromkeys(mention for member in members for mention in member.mentions)),
        intent=intents.pop() if len(intents) == 1 else None,
        test_only=any(member.test_only for member in members),
    )
    # A digest of one template's messages is a send of that template.
    origin = members[0].origin
    is_shared = origin and all(member.origin == origin for member in members)
    return merged.model_copy(update={"origin": origin}) if is_shared else merged


def digest_size(messages: Sequence[Message], channel: str, language: str | None, abilities: Abilities) -> int:
    """How many of the first messages make a digest that the channel carries whole. At least one."""

    def overflows(count: int) -> bool:
        merged = Delivery(id="", message=digest(messages[:count], channel, language), language=language)
        return shortfall(merged, channel, abilities) is not None

    sizes = accumulate(len(message.model_dump_json(exclude_defaults=True)) for message in messages)
    most = next((count for count, size in enumerate(sizes) if size > _LARGEST), len(messages))
    if abilities.size is None and not any(message.attachments for message in messages[:most]):
        return max(most, 1)
    # Doubling first keeps the work in proportion to the digest, however long the backlog.
    reach = 2
    while reach < most and not overflows(reach):
        reach *= 2
    return 1 + bisect_left(range(2, min(reach, most) + 1), True, key=overflows)


def _has_markup(message: Message) -> bool:
    return bool(message.markdown or message.html or message.title or links_of(message))


def _joined(members: list[Message], name: Format) -> str:
    """Each member but the last gets a rule for a footer, which closes any Markdown that it left open."""
    layouts = [LAYOUTS[name](heading(member.title), member.versions, links_of(member)) for member in members]
    *earlier, last = layouts
    return last.join(*(layout.whole([Block(kind="hr")]) for layout in earlier), last.whole([]))
